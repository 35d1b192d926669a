"""Lists a recorder's videos by what their sidecars say: when, for how long and why each was filmed."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import lru_cache
from itertools import groupby, islice
from pathlib import Path
from typing import Any, BinaryIO

from subframes.errors import InputError
from subframes.imaging.files.sidecar import sidecar_lines, sidecar_path
from subframes.imaging.recordings.folder import segment_number
from subframes.imaging.recordings.video.segments import OWN_NAME, closed_name, describe_video, video_names

_EVENT_ID = re.compile(r"[\w.:-]+-[0-9]{12}")


def recent_clips(folder: Path, most: int | None = None) -> list[dict[str, Any]]:
    """The newest first. Of an event that was decoded more than once, only the last clip is listed.

    Each has these keys:

    - `id`: its event's id, or else its number. It stays when the clip is closed, filled or decoded again.
    - `name` that it has or will have once closed, `path`, `is_open` and `bytes`.
    - `run`, `event`, `cause`, and `marks`: the seconds into it of manual triggers.
    - `start_ns`: the wall clock at its first frame. `time` is that in seconds, or else the file's date.
    - `seconds` that it truly spans, and the `frames` that its sidecar lists.
    """
    return list(islice(_clips(folder), most))


def clip_path(folder: Path, clip: str) -> Path:
    """The file of a clip with this `id` or `name`. Raises FileNotFoundError for anything else."""
    if OWN_NAME.fullmatch(clip) and (folder / clip).is_file():
        return folder / clip
    is_numbered = OWN_NAME.fullmatch(clip) or re.fullmatch(r"[0-9]{6,20}", clip)
    if is_numbered or _EVENT_ID.fullmatch(clip):
        for name in reversed(video_names(folder)):
            if (
                segment_number(name) == segment_number(clip)
                if is_numbered
                else _event_of(folder / name) == clip
            ):
                return folder / name
    raise FileNotFoundError(errno.ENOENT, "no such clip", clip)


def clip_file(folder: Path, clip: str, sidecar: bool = False) -> BinaryIO:
    """Opens a clip, or its sidecar, to be read. It opens nothing else in the folder."""
    path = clip_path(folder, clip)
    return open_plain_file(sidecar_path(path) if sidecar else path)


def open_plain_file(path: Path) -> BinaryIO:
    """Refuses a link, which could lead out of the recordings, and a FIFO, which would never answer."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise FileNotFoundError(errno.ENOENT, "no such clip", path.name) from error
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise FileNotFoundError(errno.ENOENT, "no such clip", path.name)
    return os.fdopen(descriptor, "rb")


def _clips(folder: Path) -> Iterator[dict[str, Any]]:
    seen = set()
    for number, names in groupby(reversed(video_names(folder)), segment_number):
        path = folder / next(names)
        try:
            status = path.lstat()
        except OSError:  # Retention, or its recorder, got there first.
            continue
        facts = _facts(path, _version_of(sidecar_path(path)))
        clip_id, name = facts["event"] or f"{number:06d}", closed_name(path.name)
        if stat.S_ISREG(status.st_mode) and clip_id not in seen:
            seen.add(clip_id)
            time = facts["start_ns"] / 1e9 if facts["start_ns"] else status.st_mtime
            file = {"name": name, "path": str(path), "is_open": name != path.name, "bytes": status.st_size}
            yield {"id": clip_id, **file, "time": time, **facts}


def _version_of(sidecar: Path) -> tuple[int, int] | None:
    """What changes with a sidecar's contents, or None unless it is a plain file."""
    with suppress(OSError):
        if stat.S_ISREG((status := sidecar.lstat()).st_mode):
            return status.st_size, status.st_mtime_ns
    return None


def _event_of(path: Path) -> str | None:
    with suppress(OSError, InputError):
        return describe_video(path).get("event") if _version_of(sidecar_path(path)) else None
    return None


@lru_cache(maxsize=256)
def _facts(path: Path, version: tuple[int, int] | None) -> dict[str, Any]:
    facts = dict.fromkeys(("run", "event", "cause", "start_ns", "seconds", "frames"))
    if not version:
        return facts | {"marks": []}
    marks = []
    with (
        suppress(OSError, InputError, TypeError, KeyError),
        closing(sidecar_lines(sidecar_path(path))) as lines,
    ):
        description, first = next(lines), None
        facts |= {"run": description.get("run"), "event": description.get("event"), "frames": 0}
        fps = description.get("camera", {}).get("fps")
        for line in (line for line in lines if "sequence" in line):
            first = first or line
            seconds = (line["sequence"] - first["sequence"]) / fps if fps else None
            marks += [seconds] if line.get("event_mark") else []
            facts["event"], facts["start_ns"] = line.get("event"), first.get("host_ns")
            facts["cause"] = "manual" if marks else line.get("event_cause")
            facts["seconds"] = None if seconds is None else seconds + 1 / fps
            facts["frames"] = line["first_frame"] + description.get("frames_per_measurement", 0)
    if isinstance(facts["event"], str):  # An event may be decoded by a later run than its own.
        facts["run"] = facts["event"].rpartition("-")[0]
    return facts | {"marks": marks}
