import ast
from pathlib import Path

import pytest
from setuptools import Distribution
from setuptools.config.pyprojecttoml import apply_configuration

import subframes

ROOT = Path(__file__).parents[2]
MAY_IMPORT = {
    "pipeline": set(),
    "imaging": set(),
    "nodes": {"pipeline", "imaging"},
    "export": {"imaging"},
    "cli": {"pipeline", "imaging", "nodes", "export"},
}


def imports_of(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    modules = [name.split(".") for name in imports_of(folder)]
    siblings = {name[1] for name in modules if name[0] == "subframes" and len(name) > 1} & set(MAY_IMPORT)
    assert siblings - {folder} <= MAY_IMPORT[folder]
    assert folder == "export" or "torch" not in {name[0] for name in modules}


def test_every_package_goes_into_the_wheel(monkeypatch):
    monkeypatch.chdir(ROOT)
    distribution = apply_configuration(Distribution(), "pyproject.toml")
    distribution.set_defaults()
    folders = {path.parent.relative_to(ROOT) for top in MAY_IMPORT for path in (ROOT / top).rglob("*.py")}
    assert {".".join(("subframes", *folder.parts)) for folder in folders} <= set(distribution.packages)


def test_the_public_names_exist():
    assert all(getattr(subframes, name).__name__ == name for name in subframes.__all__)
