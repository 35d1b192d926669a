"""Scores of methods against a known truth."""
