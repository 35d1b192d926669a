"""Loads a folder of videos and stills into memory as 8-bit arrays, and holds some out."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import av
import numpy as np
from PIL import Image

from subframes.errors import InputError
from subframes.imaging.simulation.scene import Scene

VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".webm"}
IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}

# Shrinking hides compression artefacts and slows ordinary video towards high-speed motion.
CLIP_SHORT_SIDES = (360, 216)
STILL_SHORT_SIDES = (1400, 700, 400)
SHORTEST_CLIP = 8
FRAMES_IN_MEMORY = 16_000  # About 5 GB in grey. A larger collection gives fewer frames per clip.
HELD_OUT_EVERY = 8


@dataclass
class Footage:
    clips: list[np.ndarray] = field(default_factory=list)
    """`(N, H, W, C)` each, with C = 1 or 3. A video appears once per size."""
    stills: list[np.ndarray] = field(default_factory=list)
    """Likewise, with N = 1."""

    @property
    def is_colour(self) -> bool:
        return (self.clips or self.stills)[0].shape[-1] == 3


def find_sources(folder: Path) -> tuple[list[list[Path]], list[Path]]:
    """Clips (a video, or consecutively numbered images) and stills, in a repeatable order."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    files = sorted(path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    clips = [[path] for path in files if path.suffix.lower() in VIDEO_SUFFIXES]
    stills: list[Path] = []
    numbered: dict[tuple[Path, str], dict[int, Path]] = defaultdict(dict)
    for path in files:
        if path.suffix.lower() in IMAGE_SUFFIXES:
            if match := re.fullmatch(r"(.*?)(\d+)", path.stem):
                numbered[path.parent, match[1] + path.suffix][int(match[2])] = path
            else:
                stills.append(path)
    for group in numbered.values():
        paths = [group[number] for number in sorted(group)]
        if len(group) >= SHORTEST_CLIP and max(group) - min(group) + 1 == len(group):
            clips.append(paths)
        else:
            stills += paths
    if not clips and not stills:
        raise InputError(f"{folder}: holds no videos or images")
    return clips, stills


def load_footage(
    folder: Path, colour: bool = False, track: Callable[[Sequence], Iterable] = iter
) -> tuple[Footage, Footage]:
    """Training and validation footage. Every eighth clip and still is held out for validation."""
    clips, stills = find_sources(folder)
    most_frames = max(32, FRAMES_IN_MEMORY // (3 if colour else 1) // max(len(clips), 1))
    training, validation = Footage(), Footage()
    sources = [*enumerate(clips), *((index, [still]) for index, still in enumerate(stills))]
    for index, paths in track(sources):
        target = validation if index % HELD_OUT_EVERY == 1 else training
        try:
            if len(paths) == 1 and paths[0].suffix.lower() in IMAGE_SUFFIXES:
                target.stills += _shrunk([_read_image(paths[0], colour)], STILL_SHORT_SIDES)
            else:
                target.clips += _shrunk(islice(read_frames(paths, colour), most_frames), CLIP_SHORT_SIDES)
        except (OSError, ValueError, IndexError, av.FFmpegError) as error:
            raise InputError(f"{paths[0]}: cannot be read as footage ({error})") from error
    if not validation.clips and not validation.stills:
        raise InputError(f"{folder}: needs at least two clips or two stills, as one is held out to validate")
    return training, validation


def built_in_footage(colour: bool = False) -> Footage:
    scene = Scene((256, 256), colour=colour)
    clip = np.stack([np.atleast_3d(scene.at(frame / 8)) for frame in range(64)])
    return Footage([clip], [np.atleast_3d(Scene((640, 640), colour=colour).at(0))[None]])


def _read_image(path: Path, colour: bool) -> Image.Image:
    mode = "RGB" if colour else "L"
    with Image.open(path) as image:
        if image.mode.startswith("I"):  # Pillow clips 16-bit images when it converts them.
            return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert(mode)
        return image.convert(mode)


def read_frames(paths: list[Path], colour: bool) -> Iterable[Image.Image]:
    """The frames of a video, of numbered images, or of one still."""
    if paths[0].suffix.lower() in IMAGE_SUFFIXES:
        yield from (_read_image(path, colour) for path in paths)
        return
    with av.open(paths[0]) as container:
        for frame in container.decode(container.streams.video[0]):
            yield Image.fromarray(frame.to_ndarray(format="rgb24" if colour else "gray"))


def _shrunk(frames: Iterable[Image.Image], short_sides: Sequence[int]) -> list[np.ndarray]:
    stacks: dict[int, list[np.ndarray]] = defaultdict(list)
    for frame in frames:
        for side in sorted({min(side, *frame.size) for side in short_sides}, reverse=True):
            width, height = (round(length * side / min(frame.size)) for length in frame.size)
            frame = frame.resize((width, height), Image.Resampling.BICUBIC)
            stacks[side].append(np.atleast_3d(np.asarray(frame)))
    return [np.stack(stack) for stack in stacks.values()]
