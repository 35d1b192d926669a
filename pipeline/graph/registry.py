"""Finds the class behind a `type:`."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from subframes.errors import InputError, suggestion
from subframes.pipeline.node import Node, Observer, Source

ENTRY_POINT_GROUP = "subframes.nodes"


def import_path_of(type_name: str, built_in: Mapping[str, str]) -> str:
    if ":" in type_name:
        return type_name
    return built_in.get(type_name) or _registered_path(type_name, built_in)


def _registered_path(type_name: str, built_in: Mapping[str, str]) -> str:
    from importlib.metadata import entry_points  # Only now, as it reads every installed package's files.

    registered = entry_points(group=ENTRY_POINT_GROUP)
    paths = sorted({point.value.replace(" ", "") for point in registered if point.name == type_name})
    if not paths:
        known = [*built_in, *sorted(registered.names)]
        raise InputError(f"unknown type `{type_name}`; {suggestion(type_name, known)}")
    if len(paths) > 1:
        raise InputError(f"several packages register `{type_name}`; write {' or '.join(paths)} instead")
    if ":" not in paths[0]:
        raise InputError(f"a package registers `{type_name}` as `{paths[0]}`, which should be module:Class")
    return paths[0]


def load_node_class(import_path: str, folder: Path) -> type[Node]:
    """`module:Class`. Besides the installed packages, the config's folder is searched."""
    module_name, _, class_name = import_path.partition(":")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        module = import_module(module_name)
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise InputError(f"no module `{module_name}` is installed or lies in {folder}") from error
        raise InputError(f"importing `{module_name}` raised {type(error).__name__}: {error}") from error
    nodes = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Node) and value not in (Node, Observer, Source)
    }
    if class_name not in nodes:
        raise InputError(
            f"{module!r} has no subclass of Node named `{class_name}`; {suggestion(class_name, nodes)}"
        )
    node_class = nodes[class_name]
    base, methods = (Source, ("describe", "read")) if issubclass(node_class, Source) else (Node, ("process",))
    for method in methods:
        if getattr(node_class, method) is getattr(base, method):
            raise InputError(f"`{class_name}` needs a `{method}` method")
    return node_class
