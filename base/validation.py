"""Settings models: paths that start at their file's folder, and pydantic's errors in plain words."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, ValidationError, ValidationInfo

from subframes.errors import suggestion

Keys = tuple[str | int, ...]


def resolve_path(value: object, info: ValidationInfo) -> Path:
    if (
        isinstance(value, bool)
        or not isinstance(value, str | int | Path)
        or value == ""
        or "\0" in str(value)
    ):
        raise ValueError("should be a path")
    path = Path(str(value))
    folder = Path(info.context["folder"]) if info.context else Path()
    return folder / (path.expanduser() if path.parts[:1] == ("~",) else path)


ConfigPath = Annotated[Path, BeforeValidator(resolve_path)]


def problems(error: ValidationError, known_keys: Iterable[str] = ()) -> dict[Keys, str]:
    """One message for each key at fault."""
    found: dict[Keys, list[str]] = {}
    for detail in error.errors():
        keys, value = detail["loc"][:1], detail["input"]
        message = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if detail["type"] == "extra_forbidden":
            keys = detail["loc"]
            message = f"unknown key; {suggestion(keys[-1], known_keys)}" if len(keys) == 1 else "unknown key"
        elif detail["type"] == "missing":
            message = "is required" if len(detail["loc"]) == 1 else "lacks a value"
        elif detail["type"] == "literal_error" and len(detail["loc"]) == 1:
            choices = re.findall(r"'([^']*)'", message)
            message = f"`{value}` is not valid; {suggestion(value, choices)}" if choices else message
        elif detail["type"] != "value_error":
            message = f"{message[0].lower()}{message[1:]}, not `{value}`"
        found.setdefault(keys, []).append(message)
    # A misspelt key also shows as a missing one, which would only distract.
    if any(messages[0].startswith("unknown key") for messages in found.values()):
        found = {keys: messages for keys, messages in found.items() if messages[0] != "is required"}
    return {keys: _first_or_either(messages) for keys, messages in found.items()}


def _first_or_either(messages: list[str]) -> str:
    """A setting that takes several forms fails once for each."""
    wanted = [message.split(", not `")[0].split(", unable")[0] for message in messages]
    if len(messages) > 1 and all(text.startswith("should be ") for text in wanted):
        forms = " or ".join(dict.fromkeys(text.removeprefix("should be ") for text in wanted))
        return f"should be {forms.replace('valid tuple', 'list')}"
    return messages[0]
