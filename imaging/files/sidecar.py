"""The JSON lines beside an output that say where each of its frames came from."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
_OWN_KEYS = ("sequence", "first_frame", "gap")


def sidecar_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.jsonl")


class Sidecar:
    """The first line describes the output. Each further one is a measurement or a gap, in order."""

    def __init__(self, path: Path, **description: Any) -> None:
        self._file = path.open("w", encoding="utf-8", buffering=1)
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
