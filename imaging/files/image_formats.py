"""Moved to `readers.series`."""

from subframes.imaging.files.readers.series import natural_order as natural_order
