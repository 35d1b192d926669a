"""The `net` method."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from subframes.errors import RunError
from subframes.imaging.models import SHIPPED_MODELS, artifact_path
from subframes.imaging.solvers.base import Estimate, Solver
from subframes.imaging.solvers.net import providers
from subframes.imaging.solvers.net.artifact import ArtifactInfo, WrongModelError, network_mask, padded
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
    path = artifact_path(settings.model, precision)
    if settings.model not in SHIPPED_MODELS and not path.is_file():
        shipped = " or ".join(f"`{name}`" for name in SHIPPED_MODELS)
        raise WrongModelError(f"{path}: no such model; name {shipped}, or a file from `subframes export`")
    providers.check_provider(provider)
    info = ArtifactInfo.from_metadata(providers.read_metadata(path), path)
    info.check_serves(mask, path)
    if settings.precision not in ("auto", info.precision):
        raise WrongModelError(f"{path} is {info.precision}, not {settings.precision}; leave `precision` out")
    if info.precision == "int8" and provider != "cpu":
        raise ProviderError(f"provider {provider}: {path.name} is int8, which is for the CPU")
    return path, info


class NetSolver(Solver):
    def __init__(self, mask: np.ndarray, settings: SolverSettings, threads: int) -> None:
        self._shape = mask.shape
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
        masks, self._gain, self._basis = network_mask(mask, self._info)
        is_baked = self._info.baked_mask is not None
        most_side = MOST_SIDE if provider == "cpu" else _MOST_GPU_SIDE
        if is_baked or self._info.is_foreign:  # Nothing says how far a user's own model looks.
            most_side = max(masks.shape[2:]) + most_side
        self._tiling = Tiling(masks.shape[2:], self._info.size_multiple, most_side)
        masks = self._tiling.cut(masks)
        sizes = {"planes": 1, "height": masks.shape[2], "width": masks.shape[3]}
        session = providers.open_session(path.read_bytes(), provider, threads, sizes)
        device = "cpu" if provider == "cpu" else "cuda"
        try:
            self._run = BoundRunner(session, device, masks, is_baked)
            # The first run builds the engine and sizes the buffers, and is where a provider may still fail.
            self._run(0.5 * masks.sum(axis=1), np.full(len(masks), 1e4))
        except Exception as error:
            raise ProviderError(f"provider {provider}: {path.name} does not run ({error})") from error
        providers.check_in_use(session, provider)
        self.description = f"net, {Path(settings.model).name}, {self._info.precision}, {provider}"

    def solve(self, measurement: np.ndarray, ceiling: np.ndarray, posterior: bool = False) -> Estimate:
        *_, subframes, height, width = self._shape
        tiles = self._tiling.cut(padded(self._gain * measurement[:, 0], self._info.size_multiple))
        knots = self._run(tiles, self._gain * ceiling[:, 0].repeat(len(tiles) // len(ceiling)))
        knots = self._tiling.join(knots)[..., :height, :width]
        if not np.isfinite(knots.sum()):
            raise RunError(f"the network ({self.description}) gave NaN or infinite values")
        if subframes <= self._info.subframes:
            return Estimate(knots[:, :subframes])
        frames = self._basis @ knots.reshape(*knots.shape[:2], -1)
        return Estimate(frames.reshape(-1, subframes, height, width))
