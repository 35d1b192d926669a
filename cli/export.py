"""`subframes export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from subframes.cli.common import options
from subframes.errors import InputError


def export(
    checkpoint: Annotated[
        str, Argument(help="A checkpoint from `subframes train`, `fast`, `best`, or my_module:factory.")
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
    from subframes.cli.common.console import progress_bars
    from subframes.cli.common.parsing import camera_options
    from subframes.export.checkpoint import load_checkpoint
    from subframes.export.custom_model import CustomModel, load_custom_model
    from subframes.export.network.unrolled import UnrolledNetwork
    from subframes.export.training.dataset import built_in_footage, load_footage
    from subframes.imaging.camera.model import Camera
    from subframes.imaging.decoding.solving import solver_mask
    from subframes.imaging.files.atomic import check_writable
    from subframes.imaging.files.camera_file import camera_for
    from subframes.imaging.files.mask_files import mask_paths, write_mask
    from subframes.imaging.models import checkpoint_path, network_for

    if output.suffix.lower() != ".onnx":
        raise InputError(f"{output}: should end in .onnx")
    check_writable(output, overwrite)
    is_own = ":" in checkpoint and not Path(checkpoint).exists()
    if weights and not is_own:
        raise InputError("--weights is for a model of your own, named as my_module:factory")
    given = camera_options(camera, mask, bayer=bayer)
    baked, learned = camera_for(None, given) if given else None, None
    network: UnrolledNetwork | CustomModel
    if is_own:
        network, is_colour = load_custom_model(checkpoint, weights, subframes, size_multiple), False
    else:
        loaded = load_checkpoint(
            checkpoint_path(network_for(checkpoint, solver_mask(baked)) if baked else checkpoint)
        )
        network, is_colour = loaded.network, loaded.network.settings.bayer
        if loaded.mask:
            learned, buckets = loaded.mask.binary(), network.settings.buckets
            # The network is of no use with another mask, which baking makes an error.
            baked = baked or Camera(learned, buckets=buckets, bayer="RGGB" if is_colour else None)
            for path in mask_paths(output, len(learned)):
                check_writable(path, overwrite)
    with progress_bars() as bars:
        scenes = load_footage(footage, is_colour, bars.track)[0] if footage else built_in_footage(is_colour)
        bars.add_task("Exporting and checking", total=None)
        agreement = export_artifact(network, output, precision, baked, scenes)
    if learned is not None:
        write_mask(output, learned)
        print(f"The learned mask is {output.with_suffix('.mask')}.npy and .mat, and as PNGs in that folder")
    serves, megabytes = "one mask" if baked else "any mask", output.stat().st_size / 1e6
    print(f"Wrote {output}: {precision}, for {serves}, {megabytes:.1f} MB")
    print(f"Matches PyTorch to {agreement.decibels:.1f} dB; scores {agreement.score_change:+.2f} dB")
