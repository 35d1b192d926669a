"""A folder of video segments: how they are named, closed, and recovered after a crash."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from subframes.errors import InputError
from subframes.imaging.files.atomic import atomic_write
from subframes.imaging.files.sidecar import Sidecar, read_sidecar, sidecar_path
from subframes.imaging.files.video.settings import VIDEO_SUFFIXES
from subframes.imaging.recordings.folder import in_order, sync
from subframes.logs import log


def video_paths(folder: Path) -> list[Path]:
    return in_order(path for path in folder.glob("[0-9]" * 6 + "*") if path.suffix in VIDEO_SUFFIXES)


def closed_name(path: Path) -> Path:
    return path.with_name(path.name.replace(".open.", "."))


def describe_video(path: Path) -> dict[str, Any]:
    return read_sidecar(sidecar_path(path), most_lines=1)[0]


def seal(path: Path) -> Path:
    """Gives an `.open.` video its final name, once it is on the disk."""
    sync(path)
    if sidecar_path(path).exists():
        sync(sidecar_path(path))
        sidecar_path(path).rename(sidecar_path(closed_name(path)))
    closed = path.rename(closed_name(path))
    sync(path.parent)
    return closed


def recover_videos(folder: Path, place: str) -> None:
    """What the encoder still held when it died becomes a gap in the sidecar, dropped at `place`."""
    for path in video_paths(folder):
        if ".open." in path.name:
            if sidecar_path(path).exists() and not _match_sidecar_to_video(path, place):
                sidecar_path(path).unlink()
            if sidecar_path(path).exists() or sidecar_path(closed_name(path)).exists():
                log.info("recovered", path=str(seal(path)))
            else:
                path.unlink()


def _match_sidecar_to_video(path: Path, place: str) -> bool:
    """Returns whether any frame is left."""
    from subframes.imaging.files.video.reader import count_video_frames

    try:
        frames = count_video_frames(path)
    except InputError:
        frames = 0
    if not frames:
        return False
    description, *lines = read_sidecar(sidecar_path(path))
    with atomic_write(sidecar_path(path)) as partial:
        sidecar = Sidecar(partial, **description)
        for line in lines:
            if "gap" in line:
                sidecar.gap(line["gap"], line["length"], line["dropped_at"])
            elif line["first_frame"] + description["frames_per_measurement"] <= frames:
                sidecar.measurement(line["sequence"], line["first_frame"], line)
            else:
                sidecar.gap(line["sequence"], 1, place)
        sidecar.close()
    return True
