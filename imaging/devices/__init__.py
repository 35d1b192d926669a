"""Cameras and other programs that deliver frames."""
