"""`subframes train`."""

from __future__ import annotations

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from subframes.cli.options import ThreadsOption, given, needing_train_extra
from subframes.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from subframes.export.checkpoint import Checkpoint
    from subframes.export.training.trainer import Trainer


def train(
    footage: Annotated[Path, Argument(help="A folder of videos, numbered frames and stills.")],
    output: Annotated[Path, Option("--output", "-o", help="The checkpoint. If it exists, training resumes.")],
    preset: Annotated[str | None, Option(help="The network to start from: fast (default) or paper.")] = None,
    start_from: Annotated[str | None, Option(help="Take the weights of `fast` or of a checkpoint.")] = None,
    camera: Annotated[Path | None, Option(help="Fine-tune `fast` or --start-from to this camera.")] = None,
    mask: Annotated[Path | None, Option(help="Fine-tune to this mask.")] = None,
    noise: Annotated[
        float | None, Option(help="To fine-tune to, as a fraction of a subframe's white.")
    ] = None,
    subframes: Annotated[int | None, Option(help="Frames that the network solves for.")] = None,
    stages: Annotated[int | None, Option(help="Unrolled stages.")] = None,
    history: Annotated[int | None, Option(help="Anderson links per stage: the paper's m.")] = None,
    data_step: Annotated[str | None, Option(help="gradient or projection.")] = None,
    denoiser: Annotated[str | None, Option(help="paper or unet.")] = None,
    width: Annotated[int | None, Option(help="The denoiser's channels.")] = None,
    lower_width: Annotated[int | None, Option(help="Channels of the U-net's lower level.")] = None,
    blocks: Annotated[int | None, Option(help="Residual blocks per stage.")] = None,
    steps: Annotated[int | None, Option(help="Steps in all; the learning rate falls to 0 over them.")] = None,
    batch: Annotated[int | None, Option(help="Crops per step.")] = None,
    crop: Annotated[int | None, Option(help="A crop's side in pixels.")] = None,
    learning_rate: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    variety: Annotated[float | None, Option(help="Share of crops with other T, grey masks or noise.")] = None,
    validate_every: Annotated[int | None, Option(help="Steps between validating and saving.")] = None,
    seed: Annotated[int | None, Option(help="Seeds the weights and the crops.")] = None,
    threads: ThreadsOption = None,
) -> None:
    """Train a network on a folder of footage. Ctrl-C saves, and the same command resumes."""
    with needing_train_extra():
        from subframes.export.training.trainer import Trainer, prepare_torch
    from subframes.cli.arguments import from_options
    from subframes.cli.terminal import progress_bars
    from subframes.cores import available_cores
    from subframes.export.training.footage import load_footage
    from subframes.export.training.recipe import FINE_TUNING, Recipe
    from subframes.export.training.samples import OwnCamera
    from subframes.imaging.files.output import check_creatable

    prepare_torch(threads or available_cores(), seed or 0)
    check_creatable(output.parent)
    shape = given(subframes=subframes, stages=stages, history=history, data_step=data_step, denoiser=denoiser)
    shape |= given(width=width, lower_width=lower_width, blocks=blocks)
    own, defaults = _own_camera(camera, mask)
    is_fine_tuning = own is not None and not (preset or shape)
    checkpoint = _starting_point(output, start_from or ("fast" if is_fine_tuning else None), preset, shape)
    changes = given(steps=steps, batch=batch, crop=crop, learning_rate=learning_rate, variety=variety)
    changes |= given(validate_every=validate_every, seed=seed, noise=noise)
    stored = (
        checkpoint.training["recipe"]
        if checkpoint.training
        else defaults | (FINE_TUNING if is_fine_tuning else {})
    )
    recipe = from_options(Recipe, stored, **changes)
    if recipe.mask_digest != defaults.get("mask_digest"):
        raise InputError(f"{output} was begun with another --camera or --mask; resume with the same")
    with progress_bars() as bars:
        loaded = load_footage(footage, lambda sources: bars.track(sources, description="Reading footage"))
    trainer = Trainer(checkpoint, recipe, *loaded, None if own is None else OwnCamera(own, recipe.noise))
    if trainer.camera and not trainer.history:
        trainer.validate()
    _run(trainer, output)
    if trainer.camera:
        before, after = (trainer.history[index]["camera"] for index in (0, -1))
        print(f"Held-out footage through this camera: {before:.2f} dB before, {after:.2f} dB after")


def _own_camera(camera_file: Path | None, mask: Path | None) -> tuple[np.ndarray | None, dict[str, Any]]:
    """Its masks by plane, and what it adds to the recipe."""
    import numpy as np

    from subframes.cli.arguments import camera_options
    from subframes.imaging.files.camera_file import camera_for
    from subframes.imaging.masks import mask_digest
    from subframes.imaging.reconstruction import solver_mask

    if not (camera_file or mask):
        return None, {}
    camera = camera_for(None, camera_options(camera_file, mask))
    if camera.buckets != 1:
        raise InputError("the network takes one bucket; for two, use method bayes")
    # A well-exposed scene's white fills the sensor where the mask opens most.
    white = float(camera.saturation(np.dtype(float))[0]) / float(camera.mask.sum(axis=0).max())
    return solver_mask(camera)[:, 0], {
        "mask_digest": mask_digest(camera.mask),
        "noise": (camera.noise or 0) / white,
    }


def _starting_point(
    output: Path, start_from: str | None, preset: str | None, shape: dict[str, Any]
) -> Checkpoint:
    from subframes.cli.arguments import from_options
    from subframes.export.checkpoint import Checkpoint, load_checkpoint
    from subframes.export.network.settings import PRESETS, NetworkSettings
    from subframes.export.network.unrolled import UnrolledNetwork
    from subframes.imaging.models import checkpoint_path

    if preset is not None:
        if preset not in PRESETS:
            raise InputError(f"--preset: there is no `{preset}`; use {' or '.join(PRESETS)}")
        shape = PRESETS[preset].model_dump() | shape
    if output.exists():
        source, checkpoint = output, load_checkpoint(output)
        if not checkpoint.training:
            raise InputError(f"{output} holds only weights; pass it as --start-from, with another --output")
    elif start_from:
        source = checkpoint_path(start_from)
        checkpoint = Checkpoint(load_checkpoint(source).network)
    else:
        return Checkpoint(
            UnrolledNetwork(from_options(NetworkSettings, PRESETS["fast"].model_dump(), **shape))
        )
    for name, value in shape.items():
        if (stored := getattr(checkpoint.network.settings, name)) != value:
            raise InputError(f"{source} has {name} {stored}, not {value}; another shape needs a new run")
    return checkpoint


def _run(trainer: Trainer, output: Path) -> None:
    from subframes.cli.terminal import progress_bars
    from subframes.logs import log

    # Stopping between steps keeps the weights and the optimiser's state consistent.
    stop_signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: stop_signals.append(received))
    recipe, recent_psnr = trainer.recipe, None
    log.info("training", first_step=trainer.steps_done, **recipe.model_dump())
    with progress_bars() as bars:
        bar = bars.add_task("Training", total=recipe.steps, completed=trainer.steps_done)
        while trainer.steps_done < recipe.steps and not stop_signals:
            psnr = trainer.step()
            recent_psnr = psnr if recent_psnr is None else recent_psnr + 0.005 * (psnr - recent_psnr)
            bars.update(bar, advance=1, description=f"Training, {recent_psnr:.2f} dB")
            if trainer.steps_done % recipe.validate_every == 0 or trainer.steps_done == recipe.steps:
                log.info("validated", **trainer.validate(), training=round(recent_psnr, 2))
                trainer.save(output)
    if trainer.steps_done < recipe.steps:
        trainer.save(output)
        print(f"Stopped at step {trainer.steps_done}. The same command resumes from {output}.")
        raise Exit(128 + stop_signals[0])
    print(f"Trained for {trainer.steps_done} steps: {output}")
