"""Styled results on standard output."""

from __future__ import annotations

import re

from rich.console import Console
from rich.text import Text

results = Console(markup=False, highlight=False, emoji=False)
if not results.is_terminal:  # So that a line can be searched for.
    results.width = 1000


def plain(text: str, style: str = "") -> Text:
    """A name or a message cannot move the cursor, or change the terminal."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text), style)
