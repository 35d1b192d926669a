"""A folder of video segments: how they are named, closed, and recovered after a crash."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from subframes.errors import InputError
from subframes.formats import NewerFormatError
from subframes.imaging.files.atomic import atomic_write, replace_durably
from subframes.imaging.files.sidecar import Sidecar, read_sidecar, sidecar_path
from subframes.imaging.recordings.folder import RecordingFolder, file_names, segment_number
from subframes.imaging.recordings.retention.inventory import SegmentKind
from subframes.logs import log

OWN_NAME = re.compile(r"[0-9]{6,}(\.open|(\.filled)*)\.(mp4|mov|mkv)")
"""The names that `record.video` and `fill` give their segments."""
DAMAGED = ".damaged."
# A container's header alone is smaller than this.
_HEADER_BYTES = 4096


def video_names(folder: Path) -> list[str]:
    """The files that are named like segments, in order. A filled one comes after the one it replaces."""
    names = filter(OWN_NAME.fullmatch, file_names(folder))
    return sorted(names, key=lambda name: (segment_number(name), name.count(".filled"), name))


def closed_name(name: str) -> str:
    return name.replace(".open.", ".")


def describe_video(path: Path) -> dict[str, Any]:
    """The first line of its sidecar, with the `event` if it is a clip."""
    description, *lines = read_sidecar(sidecar_path(path), most_lines=3)
    return description | next(({"event": line["event"]} for line in lines if "event" in line), {})


VIDEO_SEGMENTS = SegmentKind(OWN_NAME, describe_video, has_sidecar=True)


def sequence_range(line: dict[str, Any]) -> range:
    """The sequence numbers that a line of a sidecar accounts for."""
    first = line["gap" if "gap" in line else "sequence"]
    return range(first, first + (line["length"] if "gap" in line else 1))


def seal(path: Path, mark: str = ".") -> Path:
    """Gives an `.open.` video its final name, once it is on the disk. It replaces no file."""
    closed = path.with_name(path.name.replace(".open.", mark))
    if closed.exists() or (sidecar_path(path).exists() and sidecar_path(closed).exists()):
        return path
    if sidecar_path(path).exists():
        replace_durably(sidecar_path(path), sidecar_path(closed))
    replace_durably(path, closed)
    return closed


def remove_video(path: Path) -> None:
    path.unlink(missing_ok=True)
    sidecar_path(path).unlink(missing_ok=True)


def recover_videos(folder: RecordingFolder, place: str) -> list[tuple[str, range]]:
    """Closes the segments that were left open. No damage in them keeps a recorder from starting.

    What the encoder still held when it died becomes a gap in the sidecar, dropped at `place`. A segment
    with no frame is removed, and the run and the sequence numbers that it listed are returned.
    """
    lost = []
    for name in video_names(folder.path):
        if ".open." in name:
            try:
                if not _recover(path := folder.path / name, place):
                    with suppress(InputError, FileNotFoundError):
                        description, *lines = read_sidecar(sidecar_path(path))
                        own = [line for line in lines if "event" not in description]
                        lost += [(description.get("run", ""), sequence_range(line)) for line in own]
                    remove_video(path)
                    folder.give_back(segment_number(name))
            except (OSError, NewerFormatError) as error:
                log.warning("leaving a segment open", cause=str(error))
    return lost


def _recover(path: Path, place: str) -> bool:
    """Returns False, and does nothing, if it holds no frame."""
    from subframes.imaging.files.video.reader import count_video_frames

    closed = path.with_name(closed_name(path.name))
    if not sidecar_path(path).exists() and sidecar_path(closed).exists():  # It was halfway through `seal`.
        seal(path)
        return True
    try:
        frames = count_video_frames(path)
    except InputError:
        frames = 0
    size = path.stat().st_size
    if not frames and size < _HEADER_BYTES and (not size or sidecar_path(path).exists()):
        return False
    try:
        description, *lines = read_sidecar(sidecar_path(path))
    except NewerFormatError:
        raise
    except (InputError, FileNotFoundError):
        description, lines = {}, []
    if not frames or "frames_per_measurement" not in description:
        log.error("set a damaged segment aside", path=str(seal(path, DAMAGED)))
    elif description.get("name") == closed.name:
        _match_sidecar_to_video(path, description, lines, frames, place)
        log.info("recovered", path=str(seal(path)))
    return True


def _match_sidecar_to_video(
    path: Path, description: dict[str, Any], lines: list[dict[str, Any]], frames: int, place: str
) -> None:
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
