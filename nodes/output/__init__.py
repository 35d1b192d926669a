"""The `output.*` nodes, which hand a live stream to other programs."""
