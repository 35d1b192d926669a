"""The JSON lines beside an output that say where each of its frames came from."""

from __future__ import annotations

import json
import shutil
from collections.abc import Generator, Mapping
from contextlib import closing
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from subframes.errors import InputError
from subframes.formats import check_version
from subframes.imaging.files.atomic import atomic_write

FORMAT_VERSION = 1
_OWN_KEYS = ("sequence", "first_frame", "gap")
_LINE_KEYS = ({"sequence", "first_frame"}, {"gap", "length", "dropped_at"})


def sidecar_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.jsonl")


def sidecar_lines(path: Path) -> Generator[dict[str, Any], None, None]:
    """Yields the description, and then each line up to any damage, such as a power cut leaves."""
    with path.open("rb") as file:
        lines = takewhile(bool, (_parsed(line) for line in file if not line.isspace()))
        description = next(lines, {})
        if not isinstance(description.get("subframes_sidecar"), int):
            raise InputError(f"{path}: is damaged, or not a sidecar")
        check_version(path, "sidecar", description["subframes_sidecar"], FORMAT_VERSION)
        yield description
        yield from takewhile(lambda line: any(keys <= line.keys() for keys in _LINE_KEYS), lines)


def read_sidecar(path: Path, most_lines: int | None = None) -> list[dict[str, Any]]:
    """Returns what `sidecar_lines` yields, or the first `most_lines` of it."""
    with closing(sidecar_lines(path)) as lines:
        return list(islice(lines, most_lines))


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(line)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def amend_description(path: Path, changes: Mapping[str, Any]) -> None:
    """Adds to the first line of a closed sidecar what was known only at the end."""
    with path.open("rb") as old, atomic_write(path) as partial, partial.open("wb") as new:
        new.write(_encoded(json.loads(old.readline()) | dict(changes)))
        shutil.copyfileobj(old, new)


def _encoded(line: Mapping[str, Any]) -> bytes:
    return json.dumps(line, ensure_ascii=False).encode() + b"\n"


class Sidecar:
    """The first line describes the output. Each further one is a measurement or a gap, in order."""

    def __init__(self, path: Path, is_new: bool = True, /, **description: Any) -> None:
        self._file = path.open("wb" if is_new else "ab")
        if is_new:
            self._write({"subframes_sidecar": FORMAT_VERSION, **description})

    def measurement(self, sequence: int, first_frame: int, notes: Mapping[str, Any]) -> None:
        self._write(
            {"sequence": sequence, "first_frame": first_frame}
            | {k: v for k, v in notes.items() if k not in _OWN_KEYS}
        )

    def gap(self, first: int, length: int, place: str) -> None:
        self._write({"gap": first, "length": length, "dropped_at": place})

    def close(self) -> None:
        self._file.close()

    def _write(self, line: dict[str, Any]) -> None:
        self._file.write(_encoded(line))
        self._file.flush()
