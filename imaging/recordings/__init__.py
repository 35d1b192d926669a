"""Folders that a recorder fills for weeks: raw and video segments, their retention, and events."""
