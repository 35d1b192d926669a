"""The process that starts, watches, restarts and reloads a graph's workers."""
