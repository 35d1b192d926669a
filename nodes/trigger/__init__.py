"""The `trigger` node, which passes on only the measurements around an event."""
