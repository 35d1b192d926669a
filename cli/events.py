"""`subframes events`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from subframes.cli.common.options import OverwriteOption
from subframes.errors import InputError, no_such_file


def events(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A raw recording, or the folder in which its clips are recorded.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print a JSON list of objects.")] = False,
    event: Annotated[str | None, Option(metavar="ID", help="Only this event; `last` is the latest.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="An .mcap file, to copy the event's raw data into.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """List the events of a recording, with their time, length and cause, or export the raw data of one."""
    import json

    if not folder.exists():
        raise no_such_file(folder)
    if output:
        _export(folder, event, output, overwrite)
        return
    listed = _listed(folder)
    if event:
        listed = listed[-1:] if event == "last" else [item for item in listed if item["id"] == event]
        if not listed:
            raise InputError(f"{folder}: has no event `{event}`")
    if as_json:
        print(json.dumps(listed))
    elif listed:
        _print_table(listed)
    else:
        print(f"{folder} has no events")


def _listed(folder: Path) -> list[dict[str, Any]]:
    from subframes.imaging.recordings.folder import recorder_of
    from subframes.imaging.recordings.raw.event_list import EventList, local_time
    from subframes.imaging.recordings.raw.index import Catalog
    from subframes.imaging.recordings.raw.recording import is_recording
    from subframes.imaging.recordings.video.clip_list import recent_clips

    if is_recording(folder) or (folder / "events").is_dir():
        catalog = Catalog(folder)
        if not catalog.heads() and (faults := catalog.damaged()):
            raise next(iter(faults.values()))
        return [event.as_json() for event in EventList(catalog).events()]
    if not ((clips := recent_clips(folder)) or recorder_of(folder)):
        raise InputError(f"{folder}: is no recording; name the `directory` of `record.raw` or `record.video`")
    return [
        {
            "id": clip["event"],
            "start": clip["start_ns"] and local_time(clip["start_ns"]).isoformat(timespec="microseconds"),
            **{key: clip[key] for key in ("seconds", "cause", "marks", "run")},
            "clip": clip["path"],
        }
        for clip in reversed(clips)
        if clip["event"]
    ]


def _print_table(listed: list[dict[str, Any]]) -> None:
    from subframes.cli.common.console import plain

    rows = [("ID", "Start", "Length", "Cause", "")]
    for item in listed:
        remarks = [f"marked at {mark:.2f} s" for mark in item["marks"] if mark is not None]
        remarks += [item["state"]] if item.get("state", "done") != "done" else []
        remarks += [] if item.get("has_raw", True) else ["no raw data"]
        remarks += [item["clip"]] if "clip" in item else []
        start = item["start"][:23].replace("T", " ") if item["start"] else "?"
        length = "?" if item["seconds"] is None else f"{item['seconds']:.2f} s"
        rows.append((item["id"], start, length, item["cause"] or "?", "; ".join(remarks)))
    # The lines are not wrapped to a terminal's width, so that an id can be copied whole.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(plain("  ".join(map(str.ljust, row, widths))).plain.rstrip())


def _export(folder: Path, event_id: str | None, output: Path, overwrite: bool) -> None:
    from subframes.imaging.files.atomic import check_writable
    from subframes.imaging.recordings.raw.event_copies import export_event
    from subframes.imaging.recordings.raw.event_list import EventList
    from subframes.imaging.recordings.raw.format import OWN_NAME
    from subframes.imaging.recordings.raw.index import Catalog

    if not event_id:
        raise InputError("--output takes one event; name it with --event")
    if output.suffix.lower() != ".mcap":
        raise InputError(f"{output}: name an .mcap file; for frames, use `subframes reconstruct --event`")
    if output.exists() and (OWN_NAME.fullmatch(output.name) or output.samefile(folder)):
        raise InputError(f"{output} is part of a recording; choose another name")
    check_writable(output, overwrite)
    known = EventList(Catalog(folder))
    event = known.find(event_id)
    export_event(known.catalog_of(event), event, output)
    print(f"Wrote event {event.id} to {output}")
