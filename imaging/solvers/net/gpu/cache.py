"""What GPU sessions keep between starts, in a form that survives a power cut."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from subframes.cache import cache_folder
from subframes.imaging.files.atomic import atomic_write, sync

_CHECKSUMS = "checksums.json"


def folder_for(*key: object) -> Path:
    """Returns the folder for those JSON values. TensorRT's own key ignores weights and shapes."""
    folder = (
        cache_folder("engines") / hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:32]
    )
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@contextmanager
def waiting_for(folder: Path) -> Iterator[None]:
    """Has replicas take turns, so that the first builds an engine and the others find it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def read_json(path: Path) -> Any:
    """Returns None if the file is missing or damaged, since all that is cached can be found again."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def write_json(path: Path, value: object) -> None:
    with atomic_write(path) as partial:
        partial.write_text(json.dumps(value))


@contextmanager
def checked_folder(folder: Path) -> Iterator[Path]:
    """Gives a folder that holds exactly what a block left there which ended without an error, or nothing.

    ONNX Runtime writes an engine in place, and never rebuilds one that it cannot read.
    """
    folder.mkdir(exist_ok=True)
    if (known := read_json(folder / _CHECKSUMS)) != _checksums(folder):
        shutil.rmtree(folder)
        folder.mkdir()
    try:
        yield folder
    except Exception:
        shutil.rmtree(folder)
        raise
    if (present := _checksums(folder)) != known:
        for name in present:
            sync(folder / name)
        write_json(folder / _CHECKSUMS, present)


def _checksums(folder: Path) -> dict[str, str]:
    return {path.name: digest_of(path) for path in folder.iterdir() if path.name != _CHECKSUMS}
