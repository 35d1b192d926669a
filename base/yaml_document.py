"""A YAML file that remembers where each key stands, so that an error can point at it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from subframes.errors import InputError
from subframes.settings import Keys, problems

MAX_BYTES = 256 * 1024
MAX_VALUES = 20_000  # Aliases can blow a small file up without end.

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_REAL = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")

_COMMON_SLIPS = {
    "\N{NO-BREAK SPACE}": "it holds no-break spaces, as text copied from a web page does; type plain ones",
    "```": "remove the ``` lines",
    "\t": "YAML takes spaces, not tabs",
}

Model = TypeVar("Model", bound=BaseModel)


class Document:
    """Relative paths in it start at `folder`, which by default is the file's own.

    Given `text`, that stands for the file's content, which is then not read.
    """

    def __init__(self, path: Path, folder: Path | None = None, text: bytes | None = None) -> None:
        self.path = path
        self.folder = (folder or path.parent).absolute()
        self._places: dict[Keys, str] = {}
        self._values_read = 0
        if text is None:
            try:
                with path.open("rb") as file:
                    text = file.read(MAX_BYTES + 1)
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}") from error
        self.text = text
        if len(text) > MAX_BYTES:
            raise InputError(f"{path}: is larger than {MAX_BYTES // 1024} KiB, so it is not a config")
        self.content: dict[str, Any] = self._parse(text, (), str(path))
        if not isinstance(self.content, dict):
            raise InputError(f"{path}: should hold `key: value` lines")

    def override(self, keys: tuple[str, ...], text: str, place: str) -> None:
        """Sets one value, given as YAML, as if the file had held it."""
        mapping = self.content
        for key in keys[:-1]:
            if mapping.get(key) is None:
                mapping[key] = {}
            mapping = mapping[key]
            if not isinstance(mapping, dict):
                raise InputError(f"{place}: `{key}` holds a single value, which has no keys to set")
        is_structured = text.lstrip().startswith(("[", "{", "'", '"'))
        mapping[keys[-1]] = self._parse(text, keys, place) if is_structured else _plain_value(text)
        self._places = {known: at for known, at in self._places.items() if known[: len(keys)] != keys}
        self._places[keys] = place

    def error(self, keys: Keys, message: str) -> InputError:
        prefixes = (keys[:length] for length in range(len(keys), 0, -1))
        place = next((self._places[prefix] for prefix in prefixes if prefix in self._places), str(self.path))
        return InputError(
            f"{place}: {'.'.join(map(str, keys))}: {message}" if keys else f"{place}: {message}"
        )

    def validated(
        self, model: type[Model], keys: Keys, values: object, other_keys: Iterable[str] = ()
    ) -> Model:
        """`values`, which stand at `keys`, as a model. `other_keys` may stand beside the model's own."""
        if not isinstance(values, Mapping):
            raise self.error(keys, f"should be a mapping with keys such as {', '.join(model.model_fields)}")
        try:
            return model.model_validate(values, context={"folder": self.folder})
        except ValidationError as error:
            found = problems(error, [*model.model_fields, *other_keys])
            lines = [str(self.error(keys + inner, message)) for inner, message in found.items()]
            raise InputError("\n".join(lines)) from error

    def _parse(self, text: bytes | str, keys: Keys, name: str) -> Any:
        try:
            root = yaml.compose(text, yaml.BaseLoader)
            return None if root is None else self._value_of(root, keys, name)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            place = f"{name}:{mark.line + 1}:{mark.column + 1}" if mark else name
            content = text.encode() if isinstance(text, str) else text
            hint = next((f"; {hint}" for sign, hint in _COMMON_SLIPS.items() if sign.encode() in content), "")
            raise InputError(f"{place}: not valid YAML: {error.problem}{hint}") from error
        except yaml.reader.ReaderError as error:
            raise InputError(f"{name}: is not text at byte {error.position}; save it as UTF-8") from error
        except RecursionError as error:
            raise InputError(f"{name}: is nested too deeply, or refers to itself") from error

    def _value_of(self, node: yaml.Node, keys: Keys, name: str) -> Any:
        self._values_read += 1
        if self._values_read > MAX_VALUES:
            raise InputError(f"{name}: holds more than {MAX_VALUES} values")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _plain_value(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self._value_of(item, (*keys, index), name) for index, item in enumerate(node.value)]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = str(key_node.value)
            self._places[(*keys, key)] = (
                f"{name}:{key_node.start_mark.line + 1}:{key_node.start_mark.column + 1}"
            )
            if key in own:
                raise self.error((*keys, key), "appears twice; remove or rename one")
            if key == "<<" and isinstance(value_node, yaml.MappingNode):
                merged |= self._value_of(value_node, keys, name)
            else:
                own[key] = self._value_of(value_node, (*keys, key), name)
        return merged | own


def _plain_value(text: str) -> Any:
    """YAML 1.2's reading. PyYAML's own takes `1e-3` for text, `010` for 8 and `2027-01-01` for a date."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    return int(text) if _INTEGER.fullmatch(text) else float(text) if _REAL.fullmatch(text) else text
