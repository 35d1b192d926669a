"""The version check that every stored format shares."""

from pathlib import Path

from subframes.errors import InputError


class NewerFormatError(InputError):
    """A file that a later release wrote. It is not damaged, so nothing may repair or delete it."""


def check_version(path: Path | str, kind: str, found: int, supported: int) -> None:
    if found > supported:
        raise NewerFormatError(f"{path}: has {kind} format {found}; upgrade subframes")
