"""Other programs that a config names. They run without a shell, so their words stay text."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from subframes.errors import SettingError


def _words(command: object) -> object:
    words = shlex.split(command) if isinstance(command, str) else command
    return [str(word) for word in words] if isinstance(words, list) else words


Command = Annotated[list[str], Field(min_length=1), BeforeValidator(_words)]
"""A list of words, or one line that is split as a shell would split it."""


def check_program(command: Sequence[str], folder: Path) -> None:
    """Raises `SettingError` unless the command's program can be found when it starts in `folder`."""
    if not shutil.which(folder / command[0] if "/" in command[0] else command[0]):
        raise SettingError("command", f"there is no program `{command[0]}`")
