"""`subframes fill`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Context

from subframes.cli.common import options


def fill(
    context: Context,
    raw: Annotated[Path, Argument(help="The folder of `record.raw`.")],
    video: Annotated[Path, Argument(help="The folder of `record.video`.")],
    start: options.StartOption = None,
    end: options.EndOption = None,
    event: options.EventOption = None,
    camera: options.CameraOption = None,
    mask: options.MaskOption = None,
    black: options.BlackOption = None,
    white: options.WhiteOption = None,
    method: options.MethodOption = "auto",
    model: options.ModelOption = "fast",
    provider: options.ProviderOption = "auto",
    precision: options.PrecisionOption = "auto",
    planes: options.PlanesOption = "joint",
    still: options.StillOption = None,
    steps: options.StepsOption = None,
    priors: options.PriorsOption = None,
    threads: options.ThreadsOption = None,
    check_mask: options.CheckMaskOption = True,
    track: options.TrackOption = True,
) -> None:
    """Fill the gaps in recorded video from the raw recording. Run again, it goes on where it was stopped."""
    from subframes.cli.common.console import progress_bars
    from subframes.cli.common.parsing import camera_options, from_options, solver_options
    from subframes.errors import InputError, no_such_file
    from subframes.imaging.batch.fill import Filler
    from subframes.imaging.files.inputs import InputSettings
    from subframes.imaging.recordings.raw.recording import Recording, is_recording
    from subframes.imaging.recordings.video.gaps import VideoFolder

    solver = solver_options(context.params)
    if not raw.exists():
        raise no_such_file(raw)
    if not is_recording(raw):
        raise InputError(f"{raw}: holds no .mcap segments; name the raw recording first, and then the video")
    chosen = from_options(InputSettings, start=start, end=end)
    is_limited = options.given(start=start, end=end, event=event)
    spans = Recording(raw, chosen.start, chosen.end, event).spans() if is_limited else None
    filler = Filler(raw, solver, camera_options(camera, mask, black=black, white=white), spans)
    with closing(filler), closing(VideoFolder(video)) as folder, progress_bars() as bars:
        solved = bars.add_task("Measurements solved", total=None)
        segments = bars.track(folder.segments_with_gaps(), description="Segments")
        added = [filler.fill(folder, segment, lambda: bars.advance(solved)) for segment in segments]
    print(f"Added {sum(added)} measurements to {sum(map(bool, added))} segments in {video}")
