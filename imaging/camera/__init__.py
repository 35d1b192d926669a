"""The description of a camera: its mask, geometry, Bayer order and pixel format."""
