"""Finds which way a to-and-fro mask is moving, from the continuity of the video."""
