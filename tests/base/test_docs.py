"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import run_nodes
from manual import blocks_in

from subframes import make_mask

ROOT = Path(__file__).parents[2]


def python_of(page):
    return "\n".join(blocks_in(page, "python"))


def test_the_api_example():
    assert float(subprocess.check_output([sys.executable, "-c", python_of("python.md")])) > 25


def test_the_example_nodes(folder):
    (folder / "from_the_docs.py").write_text(python_of("node-api.md").replace("range(90)", "range(3)"))
    np.save(folder / "mask.npy", make_mask((8, 256, 256)))
    nodes = {"a": {"type": "from_the_docs:MySensor"}, "b": {"type": "reconstruct", "input": "a"}}
    assert (
        run_nodes(folder, nodes | {"c": {"type": "from_the_docs:Brighten", "input": "b"}}).processed["c"] == 3
    )


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda x: x.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / name if name else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert target.exists() and anchor in [
            "",
            *(re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings),
        ]
