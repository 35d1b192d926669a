"""Checks every checksum of a raw recording, and that its sequence numbers add up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from subframes.errors import InputError, no_such_file
from subframes.imaging.recordings.raw.format import NOT_ON_DISK, OPEN_SUFFIX, Entry, Missing
from subframes.imaging.recordings.raw.index import Catalog, Head
from subframes.imaging.recordings.raw.segment_reader import Segment


@dataclass
class Findings:
    measurements: int = 0
    missing: int = 0
    """Between the first and the last entry of each run, whatever the cause."""
    damaged: int = 0
    """Places: a failed checksum, a closed segment cut short, or entries out of order."""
    segments: int = 0
    unfinished: int = 0
    """Segments that are being written, or that the next start will close."""
    runs: int = 0
    missing_by_place: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    """Files that end in `.mcap`, but are no part of the recording."""


def verify_recording(path: Path, track: Callable[[list[Head]], Iterable[Head]] = iter) -> Findings:
    """Checks a folder of segments, or one of them. `track` may show the progress."""
    if not path.exists():
        raise no_such_file(path)
    catalog, findings = Catalog(path), Findings()
    ends: dict[str, int] = {}
    for head in track(catalog.heads()):
        try:
            with catalog.open(head) as segment:
                is_open = segment.path.name.endswith(OPEN_SUFFIX)
                findings.segments += 1
                findings.unfinished += is_open
                _check_segment(segment, is_open, ends, findings)
        except InputError as error:
            findings.faults.append(str(error))
        except FileNotFoundError:  # Retention has taken it meanwhile.
            pass
    findings.segments += len(damaged := catalog.damaged())
    findings.faults += [str(fault) for _, fault in sorted(damaged.items())]
    findings.other_files = sorted(set(catalog.faults) - set(damaged))
    findings.runs, findings.damaged = len(ends), len(findings.faults)
    findings.missing = findings.missing_by_place.total()
    return findings


def _check_segment(segment: Segment, is_open: bool, ends: dict[str, int], findings: Findings) -> None:
    run = segment.description["run"]
    ends.setdefault(run, segment.description["first"])
    for chunk in segment.chunks():
        if not (entry := segment.entry(chunk)):
            findings.faults.append(f"{segment.path}: the checksum fails at byte {chunk.offset}")
        elif entry.sequence < ends[run]:
            findings.faults.append(f"{segment.path}: number {entry.sequence} is repeated or out of order")
        else:
            _count(entry, ends[run], findings)
            ends[run] = entry.end
    findings.faults += [f"{segment.path}: a stretch cannot be read"] * segment.breaks
    if not is_open and segment.is_damaged_at_its_end():
        findings.faults.append(
            f"{segment.path}: is cut short or damaged from byte {segment.end_of_chunks} on"
        )
    segment.arrays  # noqa: B018  Reading them checks them.


def _count(entry: Entry, expected: int, findings: Findings) -> None:
    if entry.sequence > expected:
        findings.missing_by_place[NOT_ON_DISK] += entry.sequence - expected
    if isinstance(entry, Missing):
        findings.missing_by_place[entry.dropped_at] += entry.length
    else:
        findings.measurements += 1
