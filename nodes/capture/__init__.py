"""The `capture.*` nodes, which start a stream."""
