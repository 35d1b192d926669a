"""Tells whether the code of a user's node has changed, so that a reload restarts it."""

from __future__ import annotations

import ast
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_INSTALLED = ("site-packages", "dist-packages")


def code_digest(import_path: str) -> str:
    """Hashes the node's module, and the modules beside it or in its package that it imports.

    The module must have been imported. Built-in nodes have no digest.
    """
    module = import_path.partition(":")[0]
    package, file = module.partition(".")[0], getattr(sys.modules[module], "__file__", None)
    if package == "subframes" or not file:
        return ""
    root = Path(file).parents[module.count(".") + (Path(file).stem == "__init__")]
    sources: dict[Path, bytes] = {}
    pending = [Path(file)]
    while pending:
        if (path := pending.pop()) not in sources and path.is_file():
            sources[path] = path.read_bytes()
            for name in _imports(sources[path], path.relative_to(root).parts[:-1]):
                if name[0] == package or (root.name not in _INSTALLED and name[0] != "subframes"):
                    pending += _files_of(root, name)
    return hashlib.sha256(b"\0".join(sources[path] for path in sorted(sources))).hexdigest()


def _imports(source: bytes, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    with suppress(SyntaxError, ValueError):  # It may be a compiled extension.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (tuple(alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = package[: len(package) + 1 - node.level] if node.level else ()
                middle = node.module.split(".") if node.module else []
                yield from ((*base, *middle, alias.name) for alias in node.names)


def _files_of(root: Path, name: tuple[str, ...]) -> Iterator[Path]:
    for length in range(1, len(name) + 1):
        yield root.joinpath(*name[:length], "__init__.py")
        yield root.joinpath(*name[: length - 1], f"{name[length - 1]}.py")
