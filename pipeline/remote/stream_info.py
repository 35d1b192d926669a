"""What a host is told of a stream before its first message, so that it can plan the nodes behind it."""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field, ValidationError

from subframes.errors import InputError
from subframes.pipeline.node import Params
from subframes.pipeline.streams import Spec

MAX_OFFER_BYTES = 2**30
_MAX_TEXT_BYTES = 2**20
_LENGTH_BYTES = 4
_NUMBER_TYPE = r"^(bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128))$"
# This key of `meta` names a folder in which the consumers delete files.
_HOST_BOUND = "recording"

_Length = Annotated[int, Field(ge=1, lt=2**31)]


@dataclass(frozen=True)
class StreamInfo:
    run: str
    behind_live_source: bool
    spec: Spec
    digest: str


class _Array(Params):
    shape: tuple[Annotated[int, Field(ge=0, lt=2**31)], ...] = Field(max_length=8)
    dtype: str = Field(pattern=_NUMBER_TYPE)


class _Spec(Params):
    kind: str = Field(max_length=200)
    shape: tuple[_Length, ...] = Field(max_length=8)
    dtype: str = Field(pattern=_NUMBER_TYPE)
    parts: int = Field(ge=1, le=4096)
    length: int | None = Field(ge=0, lt=2**62)
    rate: float | None = Field(gt=0, lt=1e9)
    meta: dict[str, Any]


class _Text(Params):
    run: str
    behind_live_source: bool
    spec: _Spec


def check_can_travel(spec: Spec) -> None:
    if _HOST_BOUND in spec.meta:
        raise InputError("this stream is read back from a recording, so its consumers must run on that host")


def encode_offer(run: str, behind_live_source: bool, spec: Spec) -> list[memoryview]:
    """The length of a JSON text, the text, and the arrays that it names in turn. They are not copied."""
    arrays = []

    def plain(value: object) -> Any:
        if isinstance(value, np.ndarray):
            arrays.append(np.ascontiguousarray(value, value.dtype.name))
            return {"$array": {"shape": value.shape, "dtype": value.dtype.name}}
        return value.item() if isinstance(value, np.generic) else dict(value)  # type: ignore[call-overload]

    fields = asdict(replace(spec, meta={})) | {"meta": spec.meta}
    offer = {"run": run, "behind_live_source": behind_live_source, "spec": fields}
    text = json.dumps(offer, default=plain).encode()
    return [memoryview(len(text).to_bytes(_LENGTH_BYTES, "big") + text), *map(bytes_of, arrays)]


def bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def digest_of(pieces: list[memoryview]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def decode_offer(encoded: bytes) -> StreamInfo:
    """Raises `InputError` for anything that `encode_offer` would not have made."""
    length = int.from_bytes(encoded[:_LENGTH_BYTES], "big")
    position = _LENGTH_BYTES + length

    def resolve(value: Mapping[str, Any]) -> Any:
        nonlocal position
        if "$array" not in value:
            return value
        named = _Array.model_validate(value["$array"])
        array = np.frombuffer(encoded, named.dtype, math.prod(named.shape), position).reshape(named.shape)
        position += array.nbytes
        return array

    try:
        if length > _MAX_TEXT_BYTES or len(encoded) > MAX_OFFER_BYTES:
            raise ValueError("it is too long")
        text = _Text.model_validate(json.loads(encoded[_LENGTH_BYTES:position], object_hook=resolve))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"a malformed offer: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"a malformed offer: {error}") from error
    # The run's name goes into the names of files.
    if position != len(encoded) or not re.fullmatch(r"[\w-]{1,64}", text.run, re.ASCII):
        raise InputError("a malformed offer: its length or the name of its run is wrong")
    check_can_travel(spec := Spec(**dict(text.spec)))
    return StreamInfo(text.run, text.behind_live_source, spec, digest_of([memoryview(encoded)]))
