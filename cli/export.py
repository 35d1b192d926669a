"""`subframes export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from subframes.cli import options
from subframes.errors import InputError


def export(
    checkpoint: Annotated[
        str, Argument(help="A checkpoint from `subframes train`, `fast`, or my_module:factory.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")],
    precision: Annotated[
        Literal["fp32", "fp16", "int8"], Option(help="int8 for a CPU, fp16 for CUDA.")
    ] = "fp32",
    camera: Annotated[Path | None, Option(help="A camera file whose mask is baked in.")] = None,
    mask: Annotated[Path | None, Option(help="A mask to bake in. Without one, any mask is served.")] = None,
    bayer: options.BayerOption = None,
    footage: Annotated[
        Path | None, Option(help="Footage to calibrate int8 on; else the built-in scene.")
    ] = None,
    weights: Annotated[Path | None, Option(help="For a model of your own: its state dict.")] = None,
    subframes: Annotated[
        int, Option("--subframes", "-T", min=2, max=64, help="For a model of your own.")
    ] = 8,
    size_multiple: Annotated[
        int, Option(min=1, max=128, help="For a model of your own: what H and W divide by.")
    ] = 1,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Turn a checkpoint into one self-describing ONNX file, and check it against PyTorch."""
    with options.needing_train_extra():
        from subframes.export.artifact import export_artifact
    from subframes.cli.arguments import camera_options
    from subframes.cli.terminal import progress_bars
    from subframes.export.checkpoint import load_checkpoint
    from subframes.export.own_model import load_own_model
    from subframes.export.training.footage import built_in_footage, load_footage
    from subframes.imaging.files.camera_file import camera_for
    from subframes.imaging.files.output import check_writable
    from subframes.imaging.models import checkpoint_path

    if output.suffix.lower() != ".onnx":
        raise InputError(f"{output}: should end in .onnx")
    check_writable(output, overwrite)
    is_own = ":" in checkpoint and not Path(checkpoint).exists()
    if weights and not is_own:
        raise InputError("--weights is for a model of your own, named as my_module:factory")
    network = (
        load_own_model(checkpoint, weights, subframes, size_multiple)
        if is_own
        else load_checkpoint(checkpoint_path(checkpoint)).network
    )
    given = camera_options(camera, mask, bayer=bayer)
    baked = camera_for(None, given) if given else None
    with progress_bars() as bars:
        scenes = load_footage(footage, bars.track)[0] if footage else built_in_footage()
        bars.add_task("Exporting and checking", total=None)
        agreement = export_artifact(network, output, precision, baked, scenes)
    serves, megabytes = "one mask" if baked else "any mask", output.stat().st_size / 1e6
    print(f"Wrote {output}: {precision}, for {serves}, {megabytes:.1f} MB")
    print(f"Matches PyTorch to {agreement.decibels:.1f} dB; scores {agreement.score_change:+.2f} dB")
