"""`preview`: a web page that shows a running graph."""

from subframes.nodes.preview.node import Preview

__all__ = ["Preview"]
