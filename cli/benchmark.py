"""`subframes benchmark`."""

from typing import Annotated

from typer import Exit, Option

from subframes.cli.common import options

# Half-precision and TensorRT's own kernels stay well within this, in dB below white.
_LEAST_AGREEMENT = {"fp32": 45.0, "fp16": 45.0, "int8": 33.0}


def benchmark(
    size: Annotated[str, Option(help="The sensor's HEIGHTxWIDTH.")] = "256x256",
    subframes: Annotated[int, Option("--subframes", "-T", help="Subframes per exposure.")] = 8,
    model: options.ModelOption = "fast",
    threads: options.ThreadsOption = None,
    seconds: Annotated[float, Option(min=0, help="How long to time each.")] = 2,
) -> None:
    """Time the network on each provider of this machine, and check each against the CPU's float output."""
    import time

    import numpy as np

    from subframes import Camera, InputError, Reconstructor, make_mask, psnr
    from subframes.cli.common.parsing import parse_size
    from subframes.imaging.models import SHIPPED_MODELS, artifact_path
    from subframes.imaging.simulation.scene import Scene
    from subframes.imaging.solvers.net import providers
    from subframes.imaging.solvers.net.artifact import ArtifactInfo

    camera = Camera(make_mask((subframes, *parse_size(size))))
    scene = Scene(camera.size, colour=False)
    measurement = camera.forward(truth := np.stack([scene.at(t / subframes) for t in range(subframes)]))
    network = {"method": "net", "model": model, "threads": threads}
    is_shipped = model in SHIPPED_MODELS
    exact = Reconstructor(camera, provider="cpu", precision="fp32" if is_shipped else "auto", **network)
    reference, all_agree = exact(measurement), True
    choices = [*providers.BEST_PRECISION.items(), ("cpu", "fp32")]
    if not is_shipped:
        path = artifact_path(model, "")
        own = ArtifactInfo.from_metadata(providers.read_metadata(path), path).precision
        choices = [(provider, own) for provider in providers.PROVIDERS]
    print(f"{'ms each':>8}  {'frames/s':>8}  {'PSNR':>6}  {'match':>6}  method")
    for settings in [
        *({**network, "provider": provider, "precision": precision} for provider, precision in choices),
        {"method": "bayes", "threads": threads},
    ]:
        try:
            solve = Reconstructor(camera, **settings)
        except InputError as error:
            print(f"{'-':>8}  {'-':>8}  {'-':>6}  {'-':>6}  {error}")
            continue
        frames, count, start = solve(measurement), 0, time.perf_counter()
        while not count or time.perf_counter() - start < seconds:
            frames, count = solve(measurement), count + 1
        each, verdict = (time.perf_counter() - start) / count, "-"
        if "provider" in settings:
            agreement = psnr(frames, reference).mean()
            agrees = agreement >= _LEAST_AGREEMENT[str(settings["precision"])]
            verdict, all_agree = f"{agreement:.1f}" if agrees else "WRONG", all_agree and agrees
        figures = f"{1e3 * each:8.1f}  {subframes / each:8.0f}  {psnr(frames, truth).mean():6.2f}"
        print(f"{figures}  {verdict:>6}  {solve.description}")
    if not all_agree:
        raise Exit(1)
