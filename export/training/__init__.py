"""Footage, simulated cameras, the optimiser and the training loop."""
