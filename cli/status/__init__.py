"""`subframes status`."""

from subframes.cli.status.command import status

__all__ = ["status"]
