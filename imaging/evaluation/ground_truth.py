"""Finds the ground truth that goes with an input, and puts the two on one scale."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from subframes.errors import InputError
from subframes.imaging.camera.bayer import BayerOrder, mosaic_of
from subframes.imaging.camera.model import Camera
from subframes.imaging.decoding.decoder import numbered
from subframes.imaging.files import arrays
from subframes.imaging.files.camera_file import camera_for, scene_meta
from subframes.imaging.files.inputs import Input, InputSettings, open_input
from subframes.imaging.files.lazy_array import LazyArray
from subframes.logs import log

_COMPARED_MEASUREMENTS, _COMPARED_FRAMES, _BLOCK = 4, 32, 8
# Units differ by a factor of 2 or more. Noise, stray light and a method's own errors stay well below it.
_LEAST_OTHER_SCALE = 1.5


@dataclass
class Truth:
    frames: LazyArray
    peak: float
    """The value of white in `frames`."""
    factor: float = 1.0
    """What brings a result to the truth's scale."""
    mosaic: BayerOrder | None = None
    """The order of a truth that is a Bayer mosaic, and so has one colour at each pixel."""

    def comparable(self, result: np.ndarray) -> np.ndarray:
        result = mosaic_of(result, self.mosaic) if self.mosaic else result
        return result if self.factor == 1 else result * np.float32(self.factor)


def find_truth(path: Path, named: Path | None) -> Path | None:
    """Returns the file that was named, or else the input itself if it holds a truth."""
    if named and named.exists() and path.exists() and named.samefile(path):
        return path
    return named or (path if arrays.holds_role(path, "orig") else None)


def needs_solving(path: Path, truth: Path | None) -> bool:
    """Tells whether the input holds measurements or a mask, rather than finished subframes."""
    if arrays.is_recording(path) or arrays.holds_role(path, "meas") or arrays.holds_role(path, "mask"):
        return True
    # Under other names, a mask and its measurements differ from the truth in shape.
    return truth == path and len({x.shape for x in arrays.arrays_in(path) if arrays.is_video(x)}) > 1


def open_with_truth(
    path: Path, truth: Path | None, peak: float | None, given: Mapping[str, Any], settings: InputSettings
) -> tuple[Input, Truth | None]:
    """Opens the input. If it has only a truth and perhaps a mask, it is filmed without noise."""
    if truth == path and not (settings.variable or _may_hold_measurements(path)):
        camera = camera_for(path, given)
        source = _simulated(arrays.open_frames(path, size=camera.size), camera)
    else:
        source = open_input(path, given, settings)
    if not truth:
        return source, None
    frames, camera = arrays.open_frames(truth, size=source.camera.size), source.camera
    _check_truth(frames, source.frame_shape, camera)
    length = camera.subframes
    items = [x for x in islice(source.read(), _COMPARED_MEASUREMENTS) if x.end * length <= len(frames)]
    items = [x for x in items if x.camera is None or x.camera is camera]
    expected = (_filmed(frames[x.sequence * length : x.end * length], camera, x.sequence) for x in items)
    factor = _scale_between(expected, (camera.signal_of(x.data) for x in items), camera.size)
    mosaic = camera.bayer if len(frames.shape) == 3 else None
    return source, Truth(frames, peak or peak_of(frames), factor, mosaic)


def open_result_with_truth(path: Path, truth: Path, peak: float | None) -> tuple[LazyArray, Truth]:
    true_frames = arrays.open_frames(truth)
    if truth == path and not arrays.holds_role(path, None):
        raise InputError(f"{path}: holds only the truth; to film and solve it, pass --mask or --camera")
    frames = arrays.open_result(path, true_frames.shape[1:3])
    if frames.shape != true_frames.shape:
        raise InputError(
            f"{path} is {frames.shape}, but the truth is {true_frames.shape}; "
            "if it holds measurements, pass --mask or --camera"
        )
    places = range(0, len(frames), -(-len(frames) // _COMPARED_FRAMES))
    factor = _scale_between((true_frames[n] for n in places), (frames[n] for n in places), frames.shape[1:3])
    return frames, Truth(true_frames, peak or peak_of(true_frames), factor)


def peak_of(truth: LazyArray) -> float:
    """Returns what a simulation stored, else the top of the usual range that the truth's values lie in."""
    if white := scene_meta(truth.path).get("scene_white"):
        return white
    if truth.dtype == np.uint8:
        return 255.0
    highest = max(float(frame.max()) for frame in truth)
    if not 0 < highest < np.inf:
        raise InputError(f"{truth.path}: the truth's highest value is {highest}")
    return next((top for top in (1.0, 255.0) if highest <= top * 1.001), highest)


def _may_hold_measurements(path: Path) -> bool:
    unnamed = [x for x in arrays.arrays_in(path) if not arrays.role_of(x) and arrays.has_images(x)]
    return arrays.holds_role(path, "meas") or bool(unnamed) or not arrays.has_variables(path)


def _check_truth(truth: LazyArray, frame_shape: tuple[int, ...], camera: Camera) -> None:
    shapes = (frame_shape, camera.size) if camera.bayer else (frame_shape,)
    if truth.shape[1:] not in shapes or len(truth) < camera.subframes:
        lacks_bayer = truth.shape[1:] == (*frame_shape, 3)
        raise InputError(
            f"{truth.path} is {truth.shape}, but a measurement gives {(camera.subframes, *frame_shape)}"
            + ("; for a colour sensor, pass --bayer" if lacks_bayer else "")
        )


def _filmed(frames: np.ndarray, camera: Camera, sequence: int) -> np.ndarray:
    frames = frames.astype(np.float32)
    if frames.ndim == 4 and not camera.bayer:
        return np.stack([camera.forward(frames[..., colour], sequence) for colour in range(3)], axis=-1)
    return camera.forward(frames, sequence)


def _simulated(truth: LazyArray, camera: Camera) -> Input:
    length, is_rgb = camera.subframes, len(truth.shape) == 4 and not camera.bayer and camera.buckets == 1
    _check_truth(truth, (*camera.size, 3) if is_rgb else camera.frame_shape, camera)
    log.info("simulating the measurements from the truth and the mask, without noise")

    def film(sequence: int) -> np.ndarray:
        return camera.counts_of(_filmed(truth[sequence * length : (sequence + 1) * length], camera, sequence))

    shape = (len(truth) // length, *((*camera.size, 3) if is_rgb else camera.measurement_shape))
    stack = LazyArray(truth.path, shape, np.dtype(np.float32), film)
    return Input(
        [camera], stack.dtype, len(stack), {}, lambda: numbered(stack, camera), lambda: stack, is_rgb
    )


def _scale_between(true: Iterable[np.ndarray], seen: Iterable[np.ndarray], size: tuple[int, ...]) -> float:
    """Returns the factor from `seen` to `true` if they are in different units, and else exactly 1.

    Units scale brightness and contrast alike, whereas a black level or clipping changes only one of them.
    Block means make both proof against noise and a mask that has drifted.
    """
    true_blocks, seen_blocks = (np.concatenate([*_block_means(x, size)]) for x in (true, seen))
    with np.errstate(all="ignore"):
        brightness, contrast = true_blocks.mean() / seen_blocks.mean(), true_blocks.std() / seen_blocks.std()

    def is_alike(ratio: float) -> bool:
        return 1 / _LEAST_OTHER_SCALE < ratio < _LEAST_OTHER_SCALE

    if is_alike(brightness) or not 0 < brightness < np.inf:
        return 1.0
    if np.isfinite(contrast) and not is_alike(contrast / brightness):
        log.warning(
            f"the truth is {brightness:.4g} times as bright as the input; check --black and the scale"
        )
        return 1.0
    log.warning(f"the truth is on another scale; results are multiplied by {brightness:.4g} to score them")
    return float(brightness)


def _block_means(images: Iterable[np.ndarray], size: tuple[int, ...]) -> Iterator[np.ndarray]:
    rows, columns = (np.arange(0, max(1, length - _BLOCK + 1), _BLOCK) for length in size)
    for image in images:
        planes = np.moveaxis(image, -1, 0) if image.ndim == 3 and image.shape[:2] == size else image
        sums = np.add.reduceat(np.add.reduceat(planes, rows, -2, float), columns, -1)
        yield (sums / np.outer(np.diff(rows, append=size[0]), np.diff(columns, append=size[1]))).ravel()
