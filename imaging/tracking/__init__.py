"""Follows the camera's drift, phase and levels from its measurements, and checks that they fit its mask."""
