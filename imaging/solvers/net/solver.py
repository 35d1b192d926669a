"""The `net` method."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from subframes.errors import RunError
from subframes.imaging.camera.bayer import BayerOrder
from subframes.imaging.models import SHIPPED_MODELS, artifact_path, network_for
from subframes.imaging.solvers.base import Estimate, Solver
from subframes.imaging.solvers.net import providers
from subframes.imaging.solvers.net.artifact import ArtifactInfo, WrongModelError
from subframes.imaging.solvers.net.packing import Layout
from subframes.imaging.solvers.net.providers import ProviderError
from subframes.imaging.solvers.net.runner import BoundRunner
from subframes.imaging.solvers.net.tiling import MOST_SIDE, Tiling
from subframes.imaging.solvers.settings import SolverSettings
from subframes.logs import log

_MOST_GPU_SIDE = 1100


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
    providers.check_provider(provider)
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
        path, self._info = _choose_artifact(mask, settings, provider)
        self._layout = Layout(mask, self._info, self._order)
        size, is_baked = self._layout.mask.shape[-2:], self._info.baked_mask is not None
        most_side = MOST_SIDE if provider == "cpu" else _MOST_GPU_SIDE
        if is_baked or self._info.is_foreign:  # Nothing says how far a user's own model looks.
            most_side = max(size) + most_side
        self._tiling = Tiling(size, self._info.size_multiple, most_side)
        masks, self._static_regions = self._tiling.cut(self._layout.mask), None
        if settings.still is not None:
            from subframes.imaging.solvers.net.static_regions import (
                StaticRegionCache,  # SciPy is slow to import.
            )

            any_size = providers.open_session(path, provider, threads, {"planes": 1})
            self._static_regions = StaticRegionCache(
                self._run_whole, any_size, self._layout.mask, settings.still, most_side
            )
        del self._layout.mask  # The runner holds it as tiles.
        sizes = {"planes": 1, "height": masks.shape[-2], "width": masks.shape[-1]}
        session = providers.open_session(path, provider, threads, sizes)
        device, ceiling = (
            "cpu" if provider == "cpu" else "cuda",
            self._layout.ceiling(np.full(mask.shape[:2], 1e4)),
        )
        try:
            self._run = BoundRunner(session, device, masks, ceiling, is_baked)
            # The first run builds the engine and sizes the buffers, and is where a provider may still fail.
            self._run_whole(self._layout.measurement(0.5 * mask.sum(axis=2)), ceiling)
        except Exception as error:
            raise ProviderError(f"provider {provider}: {path.name} does not run ({error})") from error
        providers.check_in_use(session, provider)
        name = path.name.split(".")[0] if settings.model in SHIPPED_MODELS else path.name
        self.description = f"net, {name}, {self._info.precision}, {provider}"

    def solve(self, measurement: np.ndarray, ceiling: np.ndarray, posterior: bool = False) -> Estimate:
        run = self._static_regions or self._run_whole
        knots = run(self._layout.measurement(measurement), self._layout.ceiling(ceiling))
        if not np.isfinite(knots.sum()):
            raise RunError(f"the network ({self.description}) gave NaN or infinite values")
        return Estimate(self._layout.frames(knots))

    def forget(self) -> None:
        if self._static_regions:
            self._static_regions.forget()

    def _run_whole(self, measurement: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        tiles = self._tiling.cut(measurement)
        return self._tiling.join(self._run(tiles, ceiling.repeat(len(tiles) // len(ceiling), axis=0)))
