"""Keeps track of how far a conversion has come, so that the same command can go on from there."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import BaseModel, NonNegativeInt

from subframes.errors import InputError
from subframes.formats import check_version
from subframes.imaging.batch.cluster.resumable_file import ResumableFile, claim_resumable
from subframes.imaging.batch.convert import Target, description_of
from subframes.imaging.camera.model import Camera
from subframes.imaging.files.atomic import exclusive_lock, sync
from subframes.imaging.files.sidecar import sidecar_path
from subframes.logs import log

FORMAT_VERSION = 1
_SAVE_SECONDS = 5


class ResumePoint(BaseModel):
    """The state between two pieces."""

    measurements: NonNegativeInt = 0
    digest: str = ""
    """Of those measurements."""
    display: list[Any] | None = None
    sizes: list[NonNegativeInt] = []
    """In bytes, of each partial file and its sidecar."""


class Journal:
    """JSON lines beside the output: the settings and the partial files, and then marks.

    It stays only if the conversion fails after some of it has been done.
    """

    def __init__(self, target: Target, camera: Camera, settings: dict[str, Any]) -> None:
        """`settings` are the JSON values that decide the result."""
        self.path = target.path.with_name(f"{target.path.name}.resume")
        self._target, self._camera, self._settings = target, camera, json.loads(json.dumps(settings))
        self.mark = self._saved = ResumePoint()
        self._saved_at = -math.inf
        self._partials: list[Path] = []
        self.files: list[ResumableFile] = []

    @contextmanager
    def held(self) -> Iterator[None]:
        """`mark` is where the last run ended. Nothing is changed until `open_files`.

        On success, the files are moved into place.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        refusal = f"another `subframes reconstruct` is writing {self._target.path}"
        with exclusive_lock(self.path, refusal) as self._file:
            self._read(self._file)
            try:
                yield
            except BaseException:
                self._leave()
                raise
            for path, file in zip(self._target.files, self.files, strict=True):
                file.move_to(path, self._target.overwrite)
            self.path.unlink()

    def open_files(self) -> None:
        """Cuts off whatever was written after the mark."""
        if self.mark.measurements:
            for path, size in zip(self._paths(), self.mark.sizes, strict=True):
                os.truncate(path, size)
            self._file.truncate(self._whole_bytes)
        else:
            self._remove_partials()
            self._partials = [claim_resumable(path, video) for path, video in self._target.files.items()]
            self._file.truncate(0)
            names = [path.name for path in self._partials]
            self._write({"subframes_resume": FORMAT_VERSION, "settings": self._settings, "files": names})
        camera, length = self._camera, self.mark.measurements * self._camera.subframes
        for path, video in zip(self._partials, self._target.files.values(), strict=True):
            description = description_of(camera, video)
            self.files.append(ResumableFile(path, camera.frame_shape, description, video, length))

    def advance(self, mark: ResumePoint) -> None:
        """The files now hold all that comes before it."""
        self.mark = mark.model_copy(update={"sizes": [path.stat().st_size for path in self._paths()]})
        if time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self._save()

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self.path}: {cause}; to start anew, delete it and the .partial- files beside it")

    def _read(self, file: BinaryIO) -> None:
        file.seek(0)
        first = last = b""
        self._whole_bytes = 0
        for line in file:
            if line.endswith(b"\n"):  # Else a crash cut it short.
                first, last, self._whole_bytes = first or line, line, self._whole_bytes + len(line)
        if not file.tell():
            return
        try:
            head = json.loads(first)
            check_version(self.path, "resume", head["subframes_resume"], FORMAT_VERSION)
            self.mark = self._saved = (
                ResumePoint() if last == first else ResumePoint.model_validate_json(last)
            )
            changed = [key for key, value in self._settings.items() if head["settings"].get(key) != value]
            self._partials = [
                path.with_name(name)
                for path, name in zip(self._target.files, head["files"], strict=False)
                if name.startswith(path.stem) and ".partial-" in name
            ]
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self.refusal("is damaged") from error
        if not self.mark.measurements:
            return
        if changed:
            raise self.refusal(f"the unfinished run differs from this one in: {', '.join(changed)}")
        sizes = [path.stat().st_size if path.exists() else -1 for path in self._paths()]
        if len(sizes) != len(self.mark.sizes) or any(map(int.__lt__, sizes, self.mark.sizes)):
            raise self.refusal("a partial file of the unfinished run is missing or cut short")

    def _paths(self) -> list[Path]:
        return [path for partial in self._partials for path in (partial, sidecar_path(partial))]

    def _save(self) -> None:
        """The files reach the disk before the mark that vouches for them."""
        for path in self._paths():
            sync(path)
        self._write(self.mark.model_dump())
        self._saved, self._saved_at = self.mark, time.monotonic()

    def _write(self, line: dict[str, Any]) -> None:
        self._file.write(json.dumps(line).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())

    def _leave(self) -> None:
        for file in self.files:
            with suppress(OSError):
                file.close()
        with suppress(OSError):  # On a full disk, the mark before still holds.
            if self.mark is not self._saved:
                self._save()
        if not self._saved.measurements:
            self._remove_partials()
            self.path.unlink()
        elif self.files:
            log.info("run the same command again to resume", measurements_done=self._saved.measurements)

    def _remove_partials(self) -> None:
        for path in self._paths():
            path.unlink(missing_ok=True)
