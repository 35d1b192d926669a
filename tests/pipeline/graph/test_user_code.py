import sys

from subframes.pipeline.graph.registry import load_node_class
from subframes.pipeline.graph.user_code import code_digest


def test_the_digest_follows_what_a_node_imports_and_nothing_else(tmp_path, monkeypatch):
    files = {
        "digested/__init__.py": "",
        "digested/node.py": "from subframes import Node\nfrom . import near\n"
        "class Own(Node):\n    def process(self, message, outputs):\n        import late.inner\n",
        "digested/near.py": "from .deep import *",
        "digested/deep.py": "",
        "late/inner.py": "",
        "digested/unused.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sys, "path", list(sys.path))
    load_node_class("digested.node:Own", tmp_path)
    for name, text in files.items():
        before = code_digest("digested.node:Own")
        (tmp_path / name).write_text(text + "\n# Changed.")
        assert (code_digest("digested.node:Own") == before) == ("unused" in name), name
