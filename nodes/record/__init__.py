"""The `record.*` nodes, which store a stream."""
