"""The `net` method."""

from __future__ import annotations

from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from subframes.errors import RunError
from subframes.imaging.camera.bayer import BayerOrder
from subframes.imaging.models import SHIPPED_MODELS, artifact_path, network_for
from subframes.imaging.solvers.base import DeviceFrames, Estimate, Solver, Tile
from subframes.imaging.solvers.net import providers
from subframes.imaging.solvers.net.artifact import ArtifactInfo, WrongModelError
from subframes.imaging.solvers.net.packing import Layout
from subframes.imaging.solvers.net.providers import ProviderError
from subframes.imaging.solvers.net.runner import BoundRunner, open_runner
from subframes.imaging.solvers.net.static_regions import RunWindow, StaticRegionCache
from subframes.imaging.solvers.net.tiling import MOST_SIDE
from subframes.imaging.solvers.net.windows import Box
from subframes.imaging.solvers.settings import SolverSettings
from subframes.logs import log

if TYPE_CHECKING:
    from subframes.imaging.solvers.net.fused.runner import FusedRunner
    from subframes.imaging.solvers.net.gpu.display import DeviceDisplay

_MOST_GPU_SIDE = 1100


def check_network(mask: np.ndarray, settings: SolverSettings) -> None:
    """Raises what can be known without building an engine."""
    provider = "cpu" if settings.provider == "auto" else settings.provider
    _choose_artifact(mask, settings, provider)


@cache
def _is_float_faster() -> bool:
    """Whether this CPU has AVX2 but no int8 dot products, so that the fused path's float kernels win."""
    info = Path("/proc/cpuinfo")
    flags = set(info.read_text().split()) if info.exists() else set()
    return "avx2" in flags and not flags & {"avx512_vnni", "avx_vnni"}


def _choose_artifact(mask: np.ndarray, settings: SolverSettings, provider: str) -> tuple[Path, ArtifactInfo]:
    precision = providers.BEST_PRECISION[provider] if settings.precision == "auto" else settings.precision
    if (provider, settings.precision, mask.shape[1]) == ("cpu", "auto", 1) and _is_float_faster():
        precision = "fp32"
    path = artifact_path(network_for(settings.model, mask, settings.planes == "joint"), precision)
    if not path.is_file():
        raise WrongModelError(
            f"{path}: no such model; name `fast`, `best`, or a file from `subframes export`"
        )
    info = ArtifactInfo.from_metadata(providers.read_metadata(path), path)
    info.check_serves(mask, path)
    if settings.precision not in ("auto", info.precision):
        raise WrongModelError(f"{path} is {info.precision}, not {settings.precision}; leave `precision` out")
    if info.bayer and settings.planes == "apart":
        raise WrongModelError(f"{path} solves Bayer planes jointly; leave `planes` out")
    if settings.still is not None:
        if info.baked_mask or info.is_foreign:
            raise WrongModelError(f"{path} solves only whole frames; leave `still` out")
        if provider != "cpu":
            raise ProviderError(f"provider {provider}: `still` is for the CPU")
    if info.precision == "int8" and provider != "cpu":
        raise ProviderError(f"provider {provider}: {path.name} is int8, which is for the CPU")
    providers.check_provider(provider)  # Last, so that a wrong model is found while a GPU is missing.
    return path, info


class NetSolver(Solver):
    def __init__(
        self, mask: np.ndarray, settings: SolverSettings, threads: int, order: BayerOrder | None
    ) -> None:
        self._order = order
        passed_over: list[str] = []
        for provider in providers.PROVIDERS if settings.provider == "auto" else [settings.provider]:
            try:
                self._open(mask, settings, provider, threads)
                break
            except ProviderError as error:
                if provider in ("cpu", settings.provider):
                    raise
                passed_over.append(str(error))
        log.info("network ready", using=self.description, threads=threads, passed_over=passed_over)

    def _open(self, mask: np.ndarray, settings: SolverSettings, provider: str, threads: int) -> None:
        self._provider, self._threads = provider, threads
        self._path, self._info = path, info = _choose_artifact(mask, settings, provider)
        is_baked = info.baked_mask is not None
        most_side = MOST_SIDE if provider == "cpu" else _MOST_GPU_SIDE
        # Nothing says how far a user's own model looks, so it is not tiled.
        self._layout = Layout(
            mask.shape, info, self._order, None if is_baked or info.is_foreign else most_side
        )
        masks, ceiling = self._layout.mask(mask), self._layout.ceiling(np.full(mask.shape[:2], 1e4))
        self._masks, self._largest_gain = masks, _largest_gain(masks)
        self._runner: BoundRunner | FusedRunner
        run_window: RunWindow
        if info.fused and provider == "cpu":
            self._runner = _open_fused(path, info, threads, masks)
            run_window, multiple = self._runner.run_window, self._runner.window_multiple
        else:
            self._runner = open_runner(path, provider, threads, masks, ceiling, is_baked)
            run_window, multiple = self._run_window, info.size_multiple
        self._static_regions = None
        if settings.still is not None:
            self._static_regions = StaticRegionCache(
                self._runner, run_window, masks, settings.still, multiple
            )
            if not info.fused:
                self._any_size = providers.open_session(path, provider, threads, {"planes": 1})
        name = path.name.split(".")[0] if settings.model in SHIPPED_MODELS else path.name
        self.description = f"net, {name}, {info.precision}, {provider}"

    def solve(self, measurement: np.ndarray, ceiling: np.ndarray, posterior: bool = False) -> Estimate:
        return Estimate(self._layout.frames(self._knots(measurement, ceiling)))

    def solve_tiles(self, measurement: np.ndarray, ceiling: np.ndarray) -> list[Tile]:
        return self._layout.tiles(self._knots(measurement, ceiling))

    def solve_for_display(self, measurement: np.ndarray, ceiling: np.ndarray) -> list[Tile] | DeviceFrames:
        if self._static_regions or not isinstance(self._runner, BoundRunner) or not self._display:
            return self.solve_tiles(measurement, ceiling)
        images = self._layout.measurement(measurement)
        self._runner.run(images, self._layout.ceiling(ceiling))
        self._display.look()
        self._check_level(self._display.sample, images)
        return self._display

    def set_mask(self, mask: np.ndarray) -> None:
        if self._info.baked_mask:
            raise WrongModelError(
                f"{self._path} has its mask built in, so it cannot follow a mask that moves or cycles; "
                "export it again without a mask"
            )
        self._masks = self._layout.mask(mask)
        self._runner.set_masks(self._masks)
        self.forget()

    def forget(self) -> None:
        if self._static_regions:
            self._static_regions.forget()

    @cached_property
    def _display(self) -> DeviceDisplay | None:
        from subframes.imaging.solvers.net.gpu.display import DeviceDisplay  # It imports `onnx`.

        assert isinstance(self._runner, BoundRunner)
        try:
            return DeviceDisplay(self._provider, self._threads, self._runner.outputs, self._layout)
        except Exception as error:  # ONNX Runtime's exceptions share no base class.
            log.warning("making 8-bit frames on the host", cause=providers.cause_of(error))
            return None

    def _run_window(self, image: int, box: Box, measurement: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        inputs = {
            "measurement": measurement[(..., *box)],
            "mask": self._masks[image][(..., *box)],
            "ceiling": ceiling,
        }
        return self._any_size.run(None, {name: np.array(x)[None] for name, x in inputs.items()})[0][0]

    def _knots(self, measurement: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        images = self._layout.measurement(measurement)
        knots = (self._static_regions or self._runner)(images, self._layout.ceiling(ceiling))
        self._check_level(knots, images)
        return knots

    def _check_level(self, frames: np.ndarray, images: np.ndarray) -> None:
        """A fault spreads through the convolutions, so a few rows of each image show it. NaN fails too."""
        if not _root_mean_square(frames) <= 2 + 3 * self._largest_gain * _root_mean_square(images):
            self.forget()
            raise RunError(f"the network ({self.description}) diverged, or gave NaN or infinite values")


def _open_fused(path: Path, info: ArtifactInfo, threads: int, masks: np.ndarray) -> FusedRunner:
    from subframes.imaging.solvers.net.fused.runner import FusedRunner  # A GPU's process is spared `onnx`.

    try:
        return FusedRunner(path, info, threads, masks)
    except MemoryError:
        raise
    except Exception as error:  # Neither onnx's exceptions nor ONNX Runtime's share a base class.
        raise ProviderError(
            f"provider cpu: {path.name} does not run ({providers.cause_of(error)})"
        ) from error


def _largest_gain(masks: np.ndarray) -> float:
    """How much larger than their measurement true frames can be: 1, or more through a dim mask."""
    energy = masks.shape[-3] * _root_mean_square(masks) ** 2
    return 1 / float(np.clip(energy, 1e-6, 1)) ** 0.5


def _root_mean_square(values: np.ndarray) -> float:
    """Estimated from a few rows. Their spacing is odd, so as to meet every colour of a mosaic."""
    values = values[..., :: max(15, values.shape[-2] // 9) | 1, :]
    rows = np.einsum("...i,...i->...", values, values)
    return float(rows.mean() / values.shape[-1]) ** 0.5
