"""`subframes verify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from subframes.errors import InputError


def verify(
    recording: Annotated[Path, Argument(help="A folder of raw segments, or one of them.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Check a raw recording's checksums and count its gaps. The exit status is 1 if anything is damaged."""
    import json

    from subframes.cli.common.console import progress_bars
    from subframes.imaging.recordings.raw.verify import verify_recording

    with progress_bars() as bars:
        found = verify_recording(recording, lambda heads: bars.track(heads, description="Verifying"))
    if not found.segments:
        raise InputError(f"{recording}: holds no .mcap segments")
    if as_json:
        print(json.dumps(vars(found)))
    else:
        places = ", ".join(f"{count} at {place}" for place, count in found.missing_by_place.items())
        print(f"Segments:      {found.segments}, from {found.runs} run(s); {found.unfinished} not yet closed")
        print(f"Measurements:  {found.measurements}")
        print(f"Missing:       {found.missing}{f' ({places})' if places else ''}")
        print(f"Damaged:       {found.damaged}", *found.faults, sep="\n  ")
        if found.other_files:
            print("Not part of this recording:", *found.other_files, sep="\n  ")
    if found.damaged:
        raise Exit(1)
