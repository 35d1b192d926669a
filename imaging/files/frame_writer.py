"""The one way from frames to a file of any format, together with its sidecar."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from subframes.errors import InputError, RunError
from subframes.imaging.files.array_writer import ArrayWriter
from subframes.imaging.files.atomic import replace_durably, sync
from subframes.imaging.files.frame_times import FrameClock, FrameTimes
from subframes.imaging.files.outputs import Format, check_frame_output, output_format, own_images
from subframes.imaging.files.sidecar import Sidecar, amend_description, sidecar_path

if TYPE_CHECKING:
    from subframes.imaging.files.video.encoder import Packet
    from subframes.imaging.files.video.settings import VideoSettings
    from subframes.imaging.isp.tone_mapping import ToneMapper


def claim_first_free(candidates: Iterable[Path], is_folder: bool = False) -> Path:
    """Creates the first of these that does not exist. Two programs never get the same one."""
    for path in candidates:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            if not sidecar_path(path).exists():
                (path.mkdir if is_folder else path.touch)(exist_ok=False)
                return path
    raise RunError("no file name is free")


def claim_partial(path: Path, is_folder: bool = False) -> Path:
    """Creates the place where `path` is written until it is whole. What a crash left is not touched."""
    names = (path.with_name(f"{path.stem}.partial-{number}{path.suffix}") for number in count(1))
    return claim_first_free(names, is_folder)


def check_frame_shape(kind: Format, frame_shape: tuple[int, ...]) -> None:
    if kind in ("tiff", "images") and len(frame_shape) != 2 and frame_shape[2:] != (3,):
        raise InputError(f"TIFF takes grey or RGB frames, not shape {frame_shape}; write a .npy or an .h5")


class Writer(Protocol):
    length: int

    def append(self, frames: Any, times: FrameTimes, /) -> None: ...

    def close(self) -> None: ...


class FrameFile:
    """Frames on their way into a file, whose suffix tells the format, or into a folder of images.

    `description` goes into the first line of the sidecar. Its `camera`, `subframe_seconds` and
    `frames_per_measurement` set the frames' times. A video needs `video` settings. It takes display
    values as uint8 or uint16, or linear frames while it has a `display` to map them with.
    """

    def __init__(
        self,
        path: Path,
        frame_shape: tuple[int, ...],
        description: Mapping[str, Any],
        dtype: str = "float32",
        video: VideoSettings | None = None,
        threads: int = 1,
        display: ToneMapper | None = None,
    ) -> None:
        self.path, self.display, self._video = path, display, video
        self._format: Format = "images" if path.is_dir() else output_format(path)
        self._clock = FrameClock(description)
        description = {**description, "frame_shape": frame_shape, "frame_interval": self._clock.interval}
        self._writer = self._open_writer(frame_shape, description, dtype, threads)
        self.sidecar = Sidecar(sidecar_path(path), **description)
        self.details: dict[str, Any] = {}
        """What a 16-bit format reports once it is closed: its `scale`, and its `negative_values`."""

    def _open_writer(
        self, frame_shape: tuple[int, ...], description: dict[str, Any], dtype: str, threads: int
    ) -> Writer:
        """Each format's library is large, so only the one in use is loaded."""
        if self._video:
            from subframes.imaging.files.video.writer import VideoWriter

            is_raw = description.get("kind") == "measurements" and self._video.codec == "ffv1"
            are_counts = is_raw and not self.display
            return VideoWriter(self.path, frame_shape, self._video, threads, self._clock.interval, are_counts)
        if self._format == "npy":
            return ArrayWriter(self.path, frame_shape, dtype)
        if self._format == "hdf5":
            from subframes.imaging.files.stacks.hdf5 import Hdf5Writer

            return Hdf5Writer(self.path, frame_shape, dtype, description)
        if self._format == "matlab":
            from subframes.imaging.files.stacks.matlab import MatlabWriter

            return MatlabWriter(self.path, frame_shape, dtype, description)
        from subframes.imaging.files.stacks.tiff import ImageFolderWriter, TiffStackWriter

        if self._format == "images":
            return ImageFolderWriter(self.path)
        return TiffStackWriter(self.path, frame_shape, self._clock.interval)

    @property
    def length(self) -> int:
        return self._writer.length

    def append(
        self, frames: np.ndarray | list[Packet], sequence: int | None, notes: Mapping[str, Any]
    ) -> None:
        """Adds one measurement's frames, or with a `sequence` of None a further part of the last one's.

        `notes` go into the measurement's sidecar line, and their `sensor_seconds` and `host_ns` time it.
        A video also takes frames that were encoded elsewhere, as packets.
        """
        if self.display and self._video and isinstance(frames, np.ndarray):
            if sequence is not None:  # A measurement has one scale.
                self.display.update(frames)
            frames = self.display.encode(frames, self._video.depth)
            notes = {**notes, **self.display.notes_on(frames)}
        if sequence is not None:
            self.sidecar.measurement(sequence, self.length, {**notes, **self._clock.begin(sequence, notes)})
        self._writer.append(frames, self._clock.next_frames(len(frames)))

    def end_chunk(self) -> None:
        """Lets a video's encoder start afresh, so that what follows does not depend on what came before."""
        if self._video:
            from subframes.imaging.files.video.writer import VideoWriter

            assert isinstance(self._writer, VideoWriter)
            self._writer.end_chunk()

    def sync(self) -> None:
        """Waits until the frames so far are on the disk. It does not empty a video's encoder."""
        if flush := getattr(self._writer, "flush", None):
            flush()
        sync(self.path)
        sync(sidecar_path(self.path))

    def close(self) -> None:
        with closing(self.sidecar):
            self._writer.close()
        if not self.details and (details := getattr(self._writer, "details", None)):
            self.details = details
            amend_description(sidecar_path(self.path), details)

    def move_to(self, path: Path, overwrite: bool) -> None:
        """Closes the file, and gives it and its sidecar their final name once both are on the disk."""
        self.close()
        self.path = move_output(self.path, path, overwrite)

    def remove(self) -> None:
        with suppress(OSError), closing(self.sidecar):  # A full disk also fails the last flush.
            self._writer.close()
        if self._format == "images":
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.path.unlink(missing_ok=True)
        sidecar_path(self.path).unlink(missing_ok=True)


def move_output(partial: Path, path: Path, overwrite: bool) -> Path:
    """Moves a finished file or folder of images, and its sidecar, to `path`, which it returns."""
    try:
        check_frame_output(path, "images" if partial.is_dir() else "npy", overwrite)
    except InputError as error:
        raise RunError(f"the result stays in {partial}, as in the meantime {error}") from error
    if partial.is_dir():
        # The folder may exist and hold other files, or be a mount point, so the images move one by one.
        path.mkdir(exist_ok=True)
        for image in own_images(path):
            image.unlink(missing_ok=True)
        replace_durably(sidecar_path(partial), sidecar_path(path))
        for image in partial.iterdir():
            shutil.move(image, path / image.name)
        partial.rmdir()
        sync(path)
    else:
        sync(partial)
        replace_durably(sidecar_path(partial), sidecar_path(path))
        replace_durably(partial, path)
    return path
