"""A running graph's statistics, status snapshot, metrics and health endpoint."""
