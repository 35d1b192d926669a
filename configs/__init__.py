"""Example configs, which `subframes init` copies."""
