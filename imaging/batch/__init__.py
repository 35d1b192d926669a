"""Decoding from measurements to files, outside a graph."""
