"""`subframes fill`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from subframes.cli.common import options
from subframes.errors import InputError


def fill(
    raw: Annotated[Path, Argument(help="The folder of `record.raw`.")],
    video: Annotated[Path, Argument(help="The folder of `record.video`.")],
    method: options.MethodOption = "auto",
    model: options.ModelOption = "fast",
    provider: options.ProviderOption = "auto",
    steps: options.StepsOption = None,
    threads: options.ThreadsOption = None,
    check_mask: options.CheckMaskOption = True,
) -> None:
    """Fill the gaps in recorded video from the raw recording. Run again, it goes on where it was stopped."""
    from subframes.cli.common.console import progress_bars
    from subframes.cli.common.parsing import from_options
    from subframes.imaging.batch.fill import Filler, segments_to_fill
    from subframes.imaging.recordings.raw.index import segment_paths
    from subframes.imaging.solvers.settings import SolverSettings

    chosen = options.given(method=method, model=model, provider=provider, steps=steps, threads=threads)
    filler = Filler(raw, from_options(SolverSettings, check_mask=check_mask, **chosen))
    if not segment_paths(raw):
        raise InputError(f"{raw}: holds no .mcap segments; name the raw recording first, and then the video")
    with segments_to_fill(video) as stretches, progress_bars() as bars:
        solved = bars.add_task("Measurements solved", total=None)
        added = [
            filler.fill(x, lambda: bars.advance(solved))
            for x in bars.track(stretches, description="Segments")
        ]
    print(f"Added {sum(added)} measurements to {sum(map(bool, added))} segments in {video}")
