"""The built-in nodes: imaging behind the pipeline's `Node`."""
