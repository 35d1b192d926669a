"""The examples in the manual, so that tests can run the very text that users copy."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def blocks_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def names_in(page):
    """Runs a page's Python, and returns what it defines."""
    exec("\n".join(blocks_in(page, "python")), names := {})
    return names
