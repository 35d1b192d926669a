"""Settings models: paths that start at their file's folder, and pydantic's errors in plain words."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo

from subframes.errors import suggestion

Keys = tuple[str | int, ...]


class Settings(BaseModel):
    """The base of all settings: they cannot change, and unknown keys, NaN and infinity are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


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


def _with_unit(units: Mapping[str, float], example: str, may_be_zero: bool = False) -> BeforeValidator:
    def parse(value: object) -> float:
        match = re.fullmatch(r"(\d+\.?\d*(?:e[-+]?\d+)?) ?([a-z]*)", str(value).strip().lower())
        if (
            not match
            or match[2] not in units
            or not (may_be_zero or float(match[1]))
            or float(match[1]) > 1e18
        ):
            raise ValueError(f"should be an amount such as {example}, not `{value}`")
        return float(match[1]) * units[match[2]]

    return BeforeValidator(parse)


_SECONDS = {"": 1, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_SECONDS |= {
    f"{word}{s}": _SECONDS[word[0]] for word in ("second", "minute", "hour", "day", "week") for s in ("", "s")
}
# A bare number would be meant as days, and `6m` may be meant as months. Either would delete everything.
_AGES = {unit: seconds for unit, seconds in _SECONDS.items() if unit not in ("", "m")}
_BYTES = {"b": 1.0} | {
    f"{letter}{ending}": base ** (power + 1)
    for power, letter in enumerate("kmgt")
    for ending, base in (("", 1e3), ("b", 1e3), ("ib", 1024.0))
}


def _moment(value: object) -> float | datetime:
    try:
        if re.fullmatch(r"[\d.]+(e[-+]?\d+)?", str(value)) and float(str(value)) < 1e12:
            return float(str(value))
        # Python 3.10 reads neither a `Z`, nor a fraction of other than three or six digits.
        text = re.sub(r"\.(\d+)", lambda match: f".{match[1][:6]:0<6}", str(value)).replace("Z", "+00:00")
        (moment := datetime.fromisoformat(text)).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(f"should be seconds, or a time like 2027-01-31T14:05:00, not `{value}`") from None
    return moment


Moment = Annotated[float | datetime, BeforeValidator(_moment)]
"""Seconds from the start, or a date and time, which is local unless it has an offset."""
ConfigPath = Annotated[Path, BeforeValidator(resolve_path)]
Duration = Annotated[float, _with_unit(_SECONDS, "90s, 30min, 12h or 7d")]
Span = Annotated[float, _with_unit(_SECONDS, "0, 200ms or 2s", may_be_zero=True)]
"""Both are in seconds."""
Age = Annotated[float, _with_unit(_AGES, "30min, 12h, 7d or 26w, with its unit")]
"""In seconds, for a setting that deletes things."""
# A limit of `500` would be meant as gigabytes, and delete everything. So a size needs its unit.
Size = Annotated[float, _with_unit(_BYTES, "500MB or 2TB")]
"""In bytes."""


def problems(error: ValidationError, known_keys: Iterable[str] = ()) -> dict[Keys, str]:
    """Returns one message for each key at fault."""
    found: dict[Keys, list[str]] = {}
    for detail in error.errors():
        keys, value = detail["loc"][:1], detail["input"]
        message = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if detail["type"] == "extra_forbidden":
            keys = detail["loc"]
            message = f"unknown key; {suggestion(keys[-1], known_keys)}" if len(keys) == 1 else "unknown key"
        elif detail["type"] == "missing":
            message = "is required" if len(detail["loc"]) == 1 else "lacks a value"
        elif value is None and len(detail["loc"]) == 1:
            message = "has no value; give it one, or remove the key"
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
