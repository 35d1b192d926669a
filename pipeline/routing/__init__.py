"""A link from node to node: its queue, its credits, and where a dropped message is counted."""
