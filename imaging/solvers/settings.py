"""The choice of method and its options, as the API, the command line and the graph all take them."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from subframes.settings import Settings

Method = Literal["auto", "net", "bayes", "bayes-wavelet", "gap-tv"]
Provider = Literal["auto", "tensorrt", "cuda", "cpu"]
Precision = Literal["fp32", "fp16", "int8"]


class SolverSettings(Settings):
    method: Method = "auto"
    model: str = "fast"
    """The name of a shipped model, or the path of an ONNX artifact."""
    provider: Provider = "auto"
    precision: Precision | Literal["auto"] = "auto"
    """Which artifact of a shipped model to run."""
    planes: Literal["joint", "apart"] = "joint"
    """Whether a shipped model solves the four Bayer planes together. Other methods solve them apart."""
    still: float | None = Field(default=None, gt=0, le=1)
    """For a fixed camera: a network reuses its earlier frames wherever the measurement has changed by less
    than this share of white. Off if left out."""
    steps: int | None = Field(default=None, ge=1, le=10_000)
    """Iterations of a training-free method; its own default if left out."""
    priors: Literal["default", "paper"] = "default"
    """For `bayes-wavelet`: `paper` takes the paper's own tree and hyperpriors."""
    check_mask: bool = True
    """Whether measurements that were surely not taken through the mask are an error."""
    track: bool = True
    """Whether drift, phase and levels are followed from the measurements."""
    threads: int | None = Field(default=None, ge=1, le=1024)
    """All available cores if left out."""
