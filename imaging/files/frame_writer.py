"""An array or video file being written, together with its sidecar."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from subframes.errors import RunError
from subframes.imaging.files.array_writer import ArrayWriter
from subframes.imaging.files.sidecar import Sidecar, sidecar_path

if TYPE_CHECKING:
    from subframes.imaging.files.video.settings import VideoSettings


def claim_first_free(candidates: Iterable[Path]) -> Path:
    """Creates the first of these that does not exist. Two programs never get the same one."""
    for path in candidates:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            if not sidecar_path(path).exists():
                path.touch(exist_ok=False)
                return path
    raise RunError("no file name is free")


def claim_partial(path: Path) -> Path:
    """Where `path` is written until it is whole. What a crash left under such a name is not touched."""
    return claim_first_free(
        path.with_name(f"{path.stem}.partial-{number}{path.suffix}") for number in count(1)
    )


class Writer(Protocol):
    length: int

    def append(self, frames: Any, /) -> None: ...

    def close(self) -> None: ...


class FrameFile:
    """A `.npy` of that dtype, or with `video` settings a video of uint8 frames."""

    def __init__(
        self,
        path: Path,
        frame_shape: tuple[int, ...],
        description: Mapping[str, Any],
        dtype: str = "float32",
        video: VideoSettings | None = None,
        threads: int = 1,
    ) -> None:
        self.path = path
        self._writer: Writer
        if video:
            from subframes.imaging.files.video.writer import (
                VideoWriter,  # PyAV is large, and arrays do without it.
            )

            self._writer = VideoWriter(path, frame_shape, video, threads)
        else:
            self._writer = ArrayWriter(path, frame_shape, dtype)
        self.sidecar = Sidecar(sidecar_path(path), frame_shape=frame_shape, **description)

    @property
    def length(self) -> int:
        return self._writer.length

    def append(self, frames: Any, sequence: int | None, notes: Mapping[str, Any]) -> None:
        """`sequence` is None for frames that continue the last measurement."""
        if sequence is not None:
            self.sidecar.measurement(sequence, self.length, notes)
        self._writer.append(frames)

    def end_chunk(self) -> None:
        """Lets a video's encoder start afresh."""
        if end := getattr(self._writer, "end_chunk", None):
            end()

    def close(self) -> None:
        with closing(self.sidecar):
            self._writer.close()

    def move_to(self, path: Path, overwrite: bool) -> None:
        self.close()
        if path.exists() and not overwrite:
            raise RunError(f"{path} appeared in the meantime, so the result stays in {self.path}")
        sidecar_path(self.path).replace(sidecar_path(path))
        self.path = self.path.replace(path)

    def remove(self) -> None:
        with suppress(OSError):  # A full disk also fails the last flush.
            self.close()
        self.path.unlink(missing_ok=True)
        sidecar_path(self.path).unlink(missing_ok=True)
