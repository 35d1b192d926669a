"""Writing files safely: one writer at a time, whole or not at all, and replacing nothing unasked."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from subframes.errors import InputError


class NotWritableError(InputError):
    """A folder takes no files now. That may pass, as when its disk is mounted again."""


def check_writable(path: Path, overwrite: bool, hint: str = "pass --overwrite") -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists; choose another name, or {hint}")
    check_creatable(path.parent)


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())


def check_creatable(folder: Path) -> None:
    """Checks that the folder, or the nearest one above it that exists, takes new files."""
    existing = nearest_existing(folder)
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, so it cannot hold output")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise NotWritableError(f"{existing} is not writable")


def exclusive_lock(path: Path, refusal: str) -> BinaryIO:
    """Opens or creates `path`, unbuffered, for reading and appending, and locks it until it is closed.

    The lock ends with the process, however that dies. While another holds it, this raises
    `InputError(refusal)`.
    """
    while True:
        with ExitStack() as on_failure:
            file = on_failure.enter_context(path.open("a+b", buffering=0))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(refusal) from None
            # The last holder may have deleted the file meanwhile, and a lock on it would exclude nobody.
            if is_open_at(file, path):
                on_failure.pop_all()
                return file


def is_open_at(file: BinaryIO, path: Path) -> bool:
    """Tells whether `path` still names this open file: it was not closed, deleted or unmounted."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except (OSError, ValueError):
        return False


def sync(path: Path) -> None:
    """Waits until a file's contents, or the names in a folder, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_durably(source: Path, target: Path) -> None:
    """Renames a file so that a power cut leaves either the old `target` or the whole new one."""
    sync(source)
    source.replace(target)
    sync(target.parent)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` on success and is removed otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        yield partial
        replace_durably(partial, path)
    finally:
        partial.unlink(missing_ok=True)
