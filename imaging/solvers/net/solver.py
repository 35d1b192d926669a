"""The `net` method."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from subframes.errors import RunError
from subframes.imaging.camera.bayer import BayerOrder
from subframes.imaging.models import SHIPPED_MODELS, artifact_path, network_for
from subframes.imaging.solvers.base import Estimate, Solver, Tile
from subframes.imaging.solvers.net import providers
from subframes.imaging.solvers.net.artifact import ArtifactInfo, WrongModelError
from subframes.imaging.solvers.net.packing import Layout
from subframes.imaging.solvers.net.providers import ProviderError
from subframes.imaging.solvers.net.runner import open_runner
from subframes.imaging.solvers.net.tiling import MOST_SIDE
from subframes.imaging.solvers.settings import Precision, SolverSettings
from subframes.logs import log

_MOST_GPU_SIDE = 1100
_CHECKED_ROWS = 15  # Odd, so as to meet every colour of a mosaic.


def check_network(mask: np.ndarray, settings: SolverSettings) -> None:
    """Raises what can be known without building an engine."""
    provider = "cpu" if settings.provider == "auto" else settings.provider
    _choose_artifact(mask, settings, provider)


def _choose_artifact(mask: np.ndarray, settings: SolverSettings, provider: str) -> tuple[Path, ArtifactInfo]:
    precision = providers.BEST_PRECISION[provider] if settings.precision == "auto" else settings.precision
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
        self._path, self._info = path, info = _choose_artifact(mask, settings, provider)
        is_baked = info.baked_mask is not None
        most_side = MOST_SIDE if provider == "cpu" else _MOST_GPU_SIDE
        # Nothing says how far a user's own model looks, so it is not tiled.
        self._layout = Layout(
            mask.shape, info, self._order, None if is_baked or info.is_foreign else most_side
        )
        masks, ceiling = self._layout.mask(mask), self._layout.ceiling(np.full(mask.shape[:2], 1e4))
        self._runner = open_runner(path, provider, threads, masks, ceiling, is_baked)
        self._largest_gain = _largest_gain(masks)
        self._static_regions = None
        if settings.still is not None:
            from subframes.imaging.solvers.net.static_regions import (
                StaticRegionCache,  # SciPy is slow to import.
            )

            any_size = providers.open_session(path, provider, threads, {"planes": 1})
            self._static_regions = StaticRegionCache(self._runner, any_size, masks, settings.still)
        name = path.name.split(".")[0] if settings.model in SHIPPED_MODELS else path.name
        self.description = f"net, {name}, {info.precision}, {provider}"

    @property
    def precision(self) -> Precision:
        """That of the artifact in use."""
        return self._info.precision

    def solve(self, measurement: np.ndarray, ceiling: np.ndarray, posterior: bool = False) -> Estimate:
        return Estimate(self._layout.frames(self._knots(measurement, ceiling)))

    def solve_tiles(self, measurement: np.ndarray, ceiling: np.ndarray) -> list[Tile]:
        return self._layout.tiles(self._knots(measurement, ceiling))

    def set_mask(self, mask: np.ndarray) -> None:
        if self._info.baked_mask:
            raise WrongModelError(
                f"{self._path} has its mask built in, so it cannot follow a mask that moves or cycles; "
                "export it again without a mask"
            )
        masks = self._layout.mask(mask)
        self._runner.set_masks(masks)
        if self._static_regions:
            self._static_regions.set_masks(masks)

    def forget(self) -> None:
        if self._static_regions:
            self._static_regions.forget()

    def _knots(self, measurement: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        images = self._layout.measurement(measurement)
        knots = (self._static_regions or self._runner)(images, self._layout.ceiling(ceiling))
        # A fault spreads through the convolutions, so that a few rows of each image show it. NaN fails too.
        level, measured = (_root_mean_square(x[..., ::_CHECKED_ROWS, :]) for x in (knots, images))
        if not level <= 2 + 3 * self._largest_gain * measured:
            self.forget()
            raise RunError(f"the network ({self.description}) diverged, or gave NaN or infinite values")
        return knots


def _largest_gain(masks: np.ndarray) -> float:
    """How much larger than their measurement true frames can be: 1, or more through a dim mask."""
    energy = masks.shape[-3] * _root_mean_square(masks[..., ::_CHECKED_ROWS, :]) ** 2
    return 1 / float(np.clip(energy, 1e-6, 1)) ** 0.5


def _root_mean_square(values: np.ndarray) -> float:
    rows = np.einsum("...i,...i->...", values, values)
    return float(rows.mean() / values.shape[-1]) ** 0.5
