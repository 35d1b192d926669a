"""The ways in which `subframes` fails on purpose."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from pathlib import Path


class InputError(ValueError):
    """A bad config, option or file. The message names the cause and the remedy; the exit status is 2."""


class RunError(RuntimeError):
    """A failure while running. The exit status is 1."""


class SettingError(InputError):
    """An `InputError` that one key is to blame for, so that the message can give its place in the file."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


@contextmanager
def error_key(key: str) -> Iterator[None]:
    try:
        yield
    except SettingError:
        raise
    except InputError as error:
        raise SettingError(key, str(error)) from error


def no_such_file(path: Path) -> InputError:
    neighbours = [entry.name for entry in islice(path.parent.iterdir(), 2000)] if path.parent.is_dir() else []
    close = get_close_matches(path.name, neighbours, n=1, cutoff=0.75)
    if path.is_dir():
        return InputError(f"{path}: is a folder, not a file")
    return InputError(f"{path}: no such file; {f'did you mean `{close[0]}`?' if close else 'check the path'}")


def suggestion(word: object, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(str(word).lower(), by_lower_case, n=1):
        return f"did you mean `{by_lower_case[close[0]]}`?"
    return f"choose from: {', '.join(by_lower_case.values())}" if by_lower_case else "there are none"
