"""Folders of recorded video segments."""
