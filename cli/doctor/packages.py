"""Finds installed packages that overwrite each other, or whose versions do not go together."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import Requirement

from subframes.cli.doctor.finding import Finding

_SHOWN = ("subframes", "numpy", "numba", "av")


def check_packages() -> Iterator[Finding]:
    runtimes = _onnx_runtimes()
    faults = list(dict.fromkeys(_unmet_requirements("subframes", set())))
    if len(runtimes) > 1:
        hint = f"run `pip uninstall {' '.join(runtimes)}`, and then install just one"
        faults.insert(0, (f"{' and '.join(runtimes)} overwrite each other, which can hide the GPU", hint))
    for text, hint in faults:
        yield Finding("packages", "fail", text, [hint])
    if not faults:
        versions = ", ".join(f"{name} {_version(name)}" for name in (*_SHOWN, *runtimes))
        yield Finding("packages", "ok", f"Python {platform.python_version()}, {versions}")


def _onnx_runtimes() -> list[str]:
    """pip sees no conflict between them, though all unpack into one folder."""
    return sorted(
        {
            package.metadata["Name"]
            for package in metadata.distributions()
            if (package.metadata["Name"] or "").lower().startswith(("onnxruntime", "ort"))
            and "\nonnxruntime/__init__.py," in "\n" + (package.read_text("RECORD") or "")
        }
    )


def _unmet_requirements(name: str, seen: set[str]) -> Iterator[tuple[str, str]]:
    """Of that package and of all that it needs, with their cures. Other packages are no concern of ours."""
    for needed in map(Requirement, (metadata.requires(name) or ()) if _version(name) else ()):
        if needed.marker and not needed.marker.evaluate({"extra": ""}):
            continue
        version, wish = _version(needed.name), f"{needed.name}{needed.specifier}"
        if version is None and needed.name.startswith("onnxruntime"):
            continue  # Any build will do, and the providers' check tries it.
        if version is None or not needed.specifier.contains(version, prereleases=True):
            present = f"{version} is" if version else "it is not"
            yield f"{name} needs {wish}, but {present} installed", f'run `pip install "{wish}"`'
        elif needed.name not in seen:
            seen.add(needed.name)
            yield from _unmet_requirements(needed.name, seen)


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
