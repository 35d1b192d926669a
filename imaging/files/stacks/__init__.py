"""Streaming writers of linear frames for analysis tools: TIFF, numbered images, HDF5 and MATLAB."""
