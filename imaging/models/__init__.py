"""Shipped models: for each, a checkpoint and one ONNX artifact per precision."""

from pathlib import Path

SHIPPED_MODELS = ("fast",)
_FOLDER = Path(__file__).parent


def artifact_path(model: str, precision: str) -> Path:
    """`model` is the name of a shipped model, or a path."""
    return _FOLDER / f"{model}.{precision}.onnx" if model in SHIPPED_MODELS else Path(model).expanduser()


def checkpoint_path(model: str) -> Path:
    return _FOLDER / f"{model}.pt" if model in SHIPPED_MODELS else Path(model).expanduser()
