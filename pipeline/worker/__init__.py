"""The process that runs one node. This file imports nothing, so that a worker starts quickly."""
