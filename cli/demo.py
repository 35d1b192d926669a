"""`subframes demo`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from subframes.cli.common.options import MethodOption

if TYPE_CHECKING:
    from subframes.imaging.camera.model import Camera


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write to.")] = Path(
        "subframes-demo"
    ),
    measurements: Annotated[int, Option(min=1, help="How many exposures to simulate.")] = 30,
    size: Annotated[str, Option(help="The sensor's HEIGHTxWIDTH.")] = "512x512",
    method: MethodOption = "auto",
) -> None:
    """Run the whole colour graph on a built-in scene, and score the video that it makes."""
    import json
    from itertools import count

    from subframes.cli.common.parsing import from_options, parse_size
    from subframes.cli.init import write_example
    from subframes.cli.run import run_graph
    from subframes.imaging.files.atomic import check_creatable
    from subframes.imaging.files.sidecar import sidecar_path
    from subframes.imaging.solvers.settings import SolverSettings
    from subframes.nodes.loader import load_graph
    from subframes.nodes.specs import camera_of

    from_options(SolverSettings, method=method)
    check_creatable(output)
    folder = next(path for number in count(1) if not (path := output / f"run-{number}").exists())
    write_example(folder / "demo.yaml", "colour", (8, *parse_size(size)), overwrite=False)
    changes = [f"capture.measurements={measurements}", f"reconstruct.method={method}", "video.directory=."]
    graph = load_graph(folder / "demo.yaml", changes)
    seconds = run_graph(graph).seconds

    video = folder / "000001.mp4"
    camera = camera_of(graph.nodes["capture"].context.outputs["main"])
    made_by = json.loads(sidecar_path(video).read_bytes().splitlines()[-1])["method"]
    rate, (height, width) = measurements / seconds, camera.size
    print(f"Video:  {video.absolute()}")
    print(f"        {measurements * camera.subframes} frames of {height}x{width}, {measurements} exposures")
    print(f"Rate:   {rate:.1f} measurements/s in, {rate * camera.subframes:.0f} frames/s out ({made_by})")
    print(f"PSNR:   {_score(video, camera):.2f} dB, the saved video against the true scene")


def _score(video: Path, camera: Camera) -> float:
    import numpy as np

    from subframes.imaging.evaluation.metrics import psnr
    from subframes.imaging.files.video.reader import read_video
    from subframes.imaging.simulation.scene import Scene

    scene, (height, width) = Scene(camera.size, colour=True), camera.size
    frames = enumerate(read_video(video, colour=True))
    return float(
        np.mean([psnr(x[None, :height, :width], scene.at(n / camera.subframes)[None]) for n, x in frames])
    )
