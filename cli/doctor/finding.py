"""What a check reports."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Literal, NamedTuple

from rich.text import Text

from subframes.cli.common.console import plain, results

_STYLES = {"ok": "green", "note": "dim", "warn": "yellow", "fail": "bold red"}


class Finding(NamedTuple):
    topic: str
    level: Literal["ok", "note", "warn", "fail"]
    text: str
    hints: Sequence[str] = ()
    """Any one of them may do."""

    def as_json(self) -> dict[str, object]:
        return {"cures" if key == "hints" else key: value for key, value in self._asdict().items()}


def print_finding(finding: Finding) -> None:
    label = Text.assemble((f"{finding.level:<6}", _STYLES[finding.level]), f"{finding.topic:<11}")
    bullet = Text(f"{'- ':>{len(label) + 2}}")
    for lead, text in [(label, finding.text), *((bullet, hint) for hint in finding.hints)]:
        lines = textwrap.wrap(plain(text).plain, max(20, results.width - len(lead)), break_on_hyphens=False)
        results.print(Text.assemble(lead, f"\n{' ' * len(lead)}".join(lines)), soft_wrap=True)
