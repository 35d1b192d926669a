"""Image signal processing: from linear planes to frames that can be viewed."""
