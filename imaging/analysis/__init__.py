"""What a measurement shows without being solved."""
