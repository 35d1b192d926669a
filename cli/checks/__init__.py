"""The checks of `subframes doctor`."""
