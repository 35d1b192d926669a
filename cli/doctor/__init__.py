"""`subframes doctor`."""

from subframes.cli.doctor.command import doctor

__all__ = ["doctor"]
