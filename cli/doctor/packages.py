"""Shows the versions that matter, and finds builds of ONNX Runtime that overwrite each other."""

from __future__ import annotations

import platform
from importlib import metadata

from subframes.cli.doctor.finding import Finding

_SHOWN = ("subframes", "numpy", "numba", "av")
_MODULE = "\nonnxruntime/__init__.py,"


def check_packages() -> Finding:
    versions, runtimes = dict[str, str](), set[str]()
    for package in metadata.distributions():
        versions.setdefault(name := (package.metadata["Name"] or "").lower(), package.version)
        # pip sees no conflict between them, though all unpack into one folder.
        if name.startswith(("onnxruntime", "ort")) and _MODULE in f"\n{package.read_text('RECORD')}":
            runtimes.add(name)
    if len(names := sorted(runtimes)) > 1:
        hint = f"run `pip uninstall {' '.join(names)}`, and then install just one"
        return Finding(
            "packages", "fail", f"{' and '.join(names)} overwrite each other, which can hide the GPU", [hint]
        )
    shown = ", ".join(f"{name} {versions.get(name)}" for name in (*_SHOWN, *names))
    return Finding("packages", "ok", f"Python {platform.python_version()}, {shown}")
