"""Methods that recover subframes from a measurement."""
