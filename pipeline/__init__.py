"""Graph, links, supervisor and workers. Knows nothing about cameras."""
