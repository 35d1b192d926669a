"""From a YAML config to a checked graph. Nothing here starts a process."""
