"""The Anderson-accelerated unrolled network."""
