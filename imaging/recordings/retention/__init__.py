"""Deletes a recorder's own oldest closed segments, by age, total size and free space."""

from subframes.imaging.recordings.retention.settings import RetentionSettings

__all__ = ["RetentionSettings"]
