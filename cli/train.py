"""`subframes train`."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from subframes.cli.common.options import ThreadsOption, given, needing_train_extra
from subframes.errors import InputError

if TYPE_CHECKING:
    from subframes.export.training.trainer import Trainer


def train(
    footage: Annotated[Path, Argument(help="A folder of videos, numbered frames and stills.")],
    output: Annotated[Path, Option("--output", "-o", help="The checkpoint. If it exists, training resumes.")],
    preset: Annotated[
        str | None, Option(help="The network to start from: fast (default), fast-long, best or paper.")
    ] = None,
    start_from: Annotated[
        str | None, Option(help="Take the weights of a shipped model or a checkpoint.")
    ] = None,
    camera: Annotated[Path | None, Option(help="Fine-tune `fast` or --start-from to this camera.")] = None,
    mask: Annotated[Path | None, Option(help="Fine-tune to this mask.")] = None,
    noise: Annotated[
        float | None, Option(help="To fine-tune to, as a fraction of a subframe's white.")
    ] = None,
    learn_mask: Annotated[bool, Option("--learn-mask", help="Train a binary mask with the network.")] = False,
    size: Annotated[str | None, Option(help="The learned mask's HEIGHTxWIDTH; 256x256 if left out.")] = None,
    buckets: Annotated[int | None, Option(help="1, or 2 for a two-bucket sensor.")] = None,
    colour: Annotated[bool, Option("--colour", help="Solve a Bayer mosaic's planes jointly.")] = False,
    subframes: Annotated[int | None, Option(help="Frames that the network solves for.")] = None,
    stages: Annotated[int | None, Option(help="Unrolled stages.")] = None,
    history: Annotated[int | None, Option(help="Anderson links per stage: the paper's m.")] = None,
    data_step: Annotated[str | None, Option(help="gradient or projection.")] = None,
    denoiser: Annotated[str | None, Option(help="paper or unet.")] = None,
    width: Annotated[int | None, Option(help="The denoiser's channels.")] = None,
    lower_width: Annotated[int | None, Option(help="Channels of the U-net's lower level.")] = None,
    blocks: Annotated[int | None, Option(help="Residual blocks per stage.")] = None,
    upper_blocks: Annotated[int | None, Option(help="Those on the U-net's upper level.")] = None,
    aligned_stages: Annotated[
        int | None, Option(help="Stages that follow motion, behind the plain ones.")
    ] = None,
    aligned_steps: Annotated[int | None, Option(help="How often each filters along the motion.")] = None,
    motion_levels: Annotated[int | None, Option(help="Coarser levels of the motion estimate.")] = None,
    motion_width: Annotated[int | None, Option(help="The motion estimate's channels.")] = None,
    motion_blocks: Annotated[int | None, Option(help="Its residual blocks per level and stage.")] = None,
    mirrored: Annotated[bool | None, Option(help="Average the plain stages over a half turn.")] = None,
    early_exit: Annotated[bool | None, Option(help="Let a CPU stop early where nothing moves.")] = None,
    trains: Annotated[str | None, Option(help="all (default), or only one part: aligned or exit.")] = None,
    reuse: Annotated[int | None, Option(help="With --trains aligned: how often a crop serves.")] = None,
    minutes: Annotated[float | None, Option(help="Train this long in all, in place of --steps.")] = None,
    steps: Annotated[int | None, Option(help="Steps in all; the learning rate falls to 0 over them.")] = None,
    batch: Annotated[int | None, Option(help="Crops per step.")] = None,
    crop: Annotated[int | None, Option(help="A crop's side in pixels.")] = None,
    learning_rate: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    variety: Annotated[float | None, Option(help="Share of crops with grey masks or noise.")] = None,
    other_lengths: Annotated[float | None, Option(help="Share of crops with another T.")] = None,
    shortest: Annotated[int | None, Option(help="The least such T.")] = None,
    longest: Annotated[int | None, Option(help="The greatest such T.")] = None,
    fast_scenes: Annotated[float | None, Option(help="Share of crops with plain, fast objects.")] = None,
    still_grounds: Annotated[float | None, Option(help="Share of crops from a fixed camera.")] = None,
    optical_masks: Annotated[float | None, Option(help="Share of crops with a coarse, blurred mask.")] = None,
    sparse_masks: Annotated[
        float | None, Option(help="Share of crops with a one-hot or sparse mask.")
    ] = None,
    int8_share: Annotated[float | None, Option(help="The last share of steps, which round as int8.")] = None,
    validate_every: Annotated[int | None, Option(help="Steps between validating and saving.")] = None,
    seed: Annotated[int | None, Option(help="Seeds the weights and the crops.")] = None,
    threads: ThreadsOption = None,
) -> None:
    """Train a network on a folder of footage. Ctrl-C saves, and the same command resumes."""
    with needing_train_extra():
        from subframes.export.training.trainer import Trainer, prepare_torch
    from subframes.cli.common.console import progress_bars
    from subframes.cli.common.parsing import camera_options, from_options, parse_size
    from subframes.export.training import initialise
    from subframes.export.training.dataset import load_footage
    from subframes.export.training.recipe import Recipe
    from subframes.imaging.files.atomic import check_creatable
    from subframes.imaging.files.camera_file import camera_for
    from subframes.process import available_cores

    prepare_torch(threads or available_cores(), seed or 0)
    check_creatable(output.parent)
    if size and not learn_mask:
        raise InputError("--size is that of a learned mask; add --learn-mask")
    if learn_mask and (camera or mask):
        raise InputError("--learn-mask makes a mask of its own; leave out --camera and --mask")
    own = camera_for(None, camera_options(camera, mask)) if camera or mask else None
    shape = given(subframes=subframes, stages=stages, history=history, data_step=data_step, denoiser=denoiser)
    shape |= given(width=width, lower_width=lower_width, blocks=blocks, upper_blocks=upper_blocks)
    sensor = given(buckets=own.buckets if own else buckets, bayer=colour or None)
    added = given(aligned_stages=aligned_stages, aligned_steps=aligned_steps, motion_levels=motion_levels)
    added |= given(
        motion_width=motion_width, motion_blocks=motion_blocks, mirrored=mirrored, early_exit=early_exit
    )
    wanted = initialise.InitOptions(
        preset, shape, sensor, added, own, learn_mask, parse_size(size) if size else None
    )
    checkpoint, stored = initialise.starting_point(output, start_from, wanted, from_options)
    changes = given(steps=steps, batch=batch, crop=crop, learning_rate=learning_rate, variety=variety)
    changes |= given(other_lengths=other_lengths, shortest=shortest, longest=longest, fast_scenes=fast_scenes)
    changes |= given(int8_share=int8_share, validate_every=validate_every, seed=seed, noise=noise)
    changes |= given(minutes=minutes, trains=trains, reuse=reuse, still_grounds=still_grounds)
    changes |= given(optical_masks=optical_masks, sparse_masks=sparse_masks)
    recipe, is_colour = from_options(Recipe, stored, **changes), checkpoint.network.settings.bayer
    with progress_bars() as bars:
        loaded = load_footage(footage, is_colour, lambda x: bars.track(x, description="Reading footage"))
    trainer = Trainer(checkpoint, recipe, *loaded, initialise.masks_of(own, is_colour) if own else None)
    if trainer.has_one_camera and not trainer.history:
        trainer.validate()
    with closing(trainer), _stop_signals() as stop_signals:
        _run(trainer, output, stop_signals)
    if trainer.has_one_camera:
        before, after = (trainer.history[index]["camera"] for index in (0, -1))
        print(f"Held-out footage through this camera: {before:.2f} dB before, {after:.2f} dB after")


@contextmanager
def _stop_signals() -> Iterator[list[int]]:
    """Collects them, since only a stop between steps keeps the weights and the optimiser consistent."""
    received: list[int] = []
    numbers = signal.SIGINT, signal.SIGTERM
    earlier = {number: signal.signal(number, lambda got, _: received.append(got)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _run(trainer: Trainer, output: Path, stop_signals: list[int]) -> None:
    from subframes.cli.common.console import progress_bars
    from subframes.logs import log

    recipe, recent_psnr = trainer.recipe, None
    log.info("training", first_step=trainer.steps_done, **recipe.model_dump())
    with progress_bars() as bars:
        bar = bars.add_task("Training", total=1)
        while trainer.progress < 1 and not stop_signals:
            psnr = trainer.step()
            recent_psnr = psnr if recent_psnr is None else recent_psnr + 0.005 * (psnr - recent_psnr)
            bars.update(bar, completed=trainer.progress, description=f"Training, {recent_psnr:.2f} dB")
            if trainer.steps_done % recipe.validate_every == 0 or trainer.progress == 1:
                log.info("validated", **trainer.validate(), training=round(recent_psnr, 2))
                trainer.save(output)
    if trainer.progress < 1:
        trainer.save(output)
        print(f"Stopped at step {trainer.steps_done}. The same command resumes from {output}.")
        raise Exit(128 + stop_signals[0])
    print(f"Trained for {trainer.steps_done} steps: {output}")
