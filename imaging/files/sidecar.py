"""The JSON lines beside an output that say where each of its frames came from."""

from __future__ import annotations

import json
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from subframes.errors import InputError
from subframes.formats import check_version

FORMAT_VERSION = 1
_OWN_KEYS = ("sequence", "first_frame", "gap")


def sidecar_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.jsonl")


def read_sidecar(path: Path, most_lines: int | None = None) -> list[dict[str, Any]]:
    """A last line that a crash cut short is left out."""
    try:
        with path.open("rb") as file:
            lines = [json.loads(line) for line in islice(file, most_lines) if line.endswith(b"\n")]
        version = lines[0]["subframes_sidecar"]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path}: is damaged, or not a sidecar") from error
    check_version(path, "sidecar", version, FORMAT_VERSION)
    return lines


class Sidecar:
    """The first line describes the output. Each further one is a measurement or a gap, in order."""

    def __init__(self, path: Path, is_new: bool = True, /, **description: Any) -> None:
        self._file = path.open("w" if is_new else "a", encoding="utf-8", buffering=1)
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
        self._file.write(json.dumps(line, ensure_ascii=False) + "\n")
