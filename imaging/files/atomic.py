"""Output files appear whole or not at all, and replace nothing unasked."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from subframes.errors import InputError


def check_writable(path: Path, overwrite: bool, hint: str = "pass --overwrite") -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists; choose another name, or {hint}")
    check_creatable(path.parent)


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())


def check_creatable(folder: Path) -> None:
    """The folder, or the nearest one above it that exists, takes new files."""
    existing = nearest_existing(folder)
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, so it cannot hold output")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{existing} is not writable")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` on success and is removed otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
