"""Keeps track of how far a conversion has come, so that the same command can go on from there."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from subframes.errors import InputError
from subframes.formats import check_version
from subframes.imaging.batch.cluster.spool import Spool, claim_spool
from subframes.imaging.batch.convert import Target
from subframes.imaging.files.atomic import exclusive_lock, sync
from subframes.imaging.files.frame_writer import move_output
from subframes.imaging.files.inputs import Input
from subframes.imaging.files.sidecar import sidecar_path
from subframes.logs import log

# Version 2 has more settings, 16-bit FFV1, and H.264 of odd sizes without padding.
FORMAT_VERSION = 2
_SAVE_SECONDS = 5


class ResumePoint(BaseModel):
    """The state between two chunks."""

    measurements: NonNegativeInt = 0
    digest: str = ""
    """The SHA-256 of those measurements."""
    display: list[Any] | None = None
    sizes: list[NonNegativeInt] = []
    """The bytes in each spool and in its sidecar."""


class Journal:
    """JSON lines beside the output: the settings and the names of the spools, and then resume points.

    It stays only if the conversion fails after some of it has been done.
    """

    def __init__(self, source: Input, target: Target, settings: dict[str, Any]) -> None:
        """`settings` are the JSON values that decide the result."""
        self.path = target.frames.path.with_name(f"{target.frames.path.name}.resume")
        self._source, self._target, self._settings = source, target, json.loads(json.dumps(settings))
        self.point = self._saved = ResumePoint()
        self._saved_at = -math.inf
        self._spools: list[Path] = []
        self.files: list[Spool] = []

    @contextmanager
    def held(self) -> Iterator[None]:
        """Sets `point` to where the last command ended, and on success moves the outputs into place.

        Nothing is changed until `open_files`.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        refusal = f"another `subframes reconstruct` is writing {self._target.frames.path}"
        with exclusive_lock(self.path, refusal) as self._file:
            self._read()
            try:
                yield
                finished = [spool.finish() for spool in self.files]
            except BaseException:
                self._leave()
                raise
            for partial, output in zip(finished, self._target.outputs, strict=True):
                move_output(partial, output.path, self._target.overwrite)
            self.path.unlink()
            self._remove_spools()

    def open_files(self) -> None:
        """Opens the spools, and cuts off whatever was written after `point`."""
        if self.point.measurements:
            for path, size in zip(self._paths(), self.point.sizes, strict=True):
                os.truncate(path, size)
            self._file.truncate(self._whole_bytes)
        else:
            self._remove_spools()
            self._spools = [claim_spool(output) for output in self._target.outputs]
            self._file.truncate(0)
            names = [path.name for path in self._spools]
            self._write({"subframes_resume": FORMAT_VERSION, "settings": self._settings, "files": names})
        length = self.point.measurements * self._source.camera.subframes
        for path, output in zip(self._spools, self._target.outputs, strict=True):
            self.files.append(Spool(path, self._source, output, length))

    def advance(self, point: ResumePoint) -> None:
        """Notes that the spools now hold all that comes before `point`."""
        self.point = point.model_copy(update={"sizes": [path.stat().st_size for path in self._paths()]})
        if time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self._save()

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self.path}: {cause}; to start anew, delete it and the .partial- files beside it")

    def _read(self) -> None:
        first = last = b""
        self._whole_bytes = 0
        with self.path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):  # Else a crash cut it short.
                    first, last, self._whole_bytes = first or line, line, self._whole_bytes + len(line)
            if not file.tell():
                return
        try:
            head = json.loads(first)
            check_version(self.path, "resume", head["subframes_resume"], FORMAT_VERSION)
            point = ResumePoint() if last == first else ResumePoint.model_validate_json(last)
            is_older = head["subframes_resume"] < FORMAT_VERSION
            changed = _changed_keys(head["settings"], self._settings, is_older)
            self._spools = [
                output.path.with_name(name)
                for output, name in zip(self._target.outputs, head["files"], strict=False)
                if name.startswith(output.path.stem) and ".partial-" in name
            ]
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self.refusal("is damaged") from error
        if point.measurements and self._can_go_on(changed, is_older):
            sizes = [path.stat().st_size if path.exists() else -1 for path in self._paths()]
            if len(sizes) != len(point.sizes) or any(map(int.__lt__, sizes, point.sizes)):
                raise self.refusal("a partial file of the unfinished command is missing or cut short")
            self.point = self._saved = point

    def _can_go_on(self, changed: set[str], is_older: bool) -> bool:
        """Other options are refused, but an upgrade is not. At worst, it makes a video start again."""
        if options := changed - {"subframes", "models", "PyAV"}:
            raise self.refusal(
                f"the unfinished command differs from this one in: {', '.join(sorted(options))}"
            )
        video, is_odd = self._target.frames.video, any(side % 2 for side in self._source.camera.size)
        if video and ("PyAV" in changed or (is_older and (video.codec == "ffv1" or is_odd))):
            log.warning("starting again, as the software that began this video encoded it in another way")
            return False
        if changed or is_older:
            log.warning("another release made the frames so far, so those that follow may differ a little")
        return True

    def _paths(self) -> list[Path]:
        return [path for spool in self._spools for path in (spool, sidecar_path(spool))]

    def _save(self) -> None:
        """The spools reach the disk before the line that vouches for them."""
        for path in self._paths():
            sync(path)
        self._write(self.point.model_dump())
        self._saved, self._saved_at = self.point, time.monotonic()

    def _write(self, line: dict[str, Any]) -> None:
        with open(self._file.fileno(), "ab", closefd=False) as buffered:  # It does not stop at a short write.
            buffered.write(json.dumps(line).encode() + b"\n")
        os.fsync(self._file.fileno())

    def _leave(self) -> None:
        for file in self.files:
            with suppress(OSError):
                file.close()
        with suppress(OSError):  # On a full disk, the point before still holds.
            if self.point is not self._saved:
                self._save()
        if not self._saved.measurements:
            self._remove_spools()
            self.path.unlink()
        elif self.files:
            log.info("run the same command again to resume", measurements_done=self._saved.measurements)

    def _remove_spools(self) -> None:
        for path in self._paths():
            path.unlink(missing_ok=True)


def _changed_keys(stored: dict[str, Any], now: dict[str, Any], is_older: bool) -> set[str]:
    """An older format lacks the keys that came later, and those count as unchanged."""
    keys = stored.keys() & now.keys() if is_older else stored.keys() | now.keys()
    return {
        key
        for key in keys
        if (
            _changed_keys(stored[key], now[key], is_older)
            if key == "camera"
            else stored.get(key) != now.get(key)
        )
    }
