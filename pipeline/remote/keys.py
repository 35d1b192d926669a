"""A host's CURVE key pair. Keys are written in hex, which needs no quoting in YAML or a shell."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Callable, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import zmq
from zmq.utils import z85

from subframes.errors import InputError

if TYPE_CHECKING:
    from zmq.auth.thread import ThreadAuthenticator


def write_secret_key(path: Path) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(f"secret {secrets.token_hex(32)}\n")


def read_secret_key(path: Path) -> bytes:
    """In ZeroMQ's own notation."""
    try:
        with path.open("rb") as file:
            text, mode = file.read(100), os.fstat(file.fileno()).st_mode
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if not (match := re.fullmatch(rb"secret ([0-9a-f]{64})\s*", text)):
        raise InputError(f"{path}: is not a key that `subframes init --key` has made")
    if mode & 0o007:
        raise InputError(f"{path}: every user can get at this secret; run chmod 600 on it")
    return for_zmq(match[1].decode())


def public_key_of(path: Path) -> str:
    return z85.decode(zmq.curve_public(read_secret_key(path))).hex()


def for_zmq(key: str) -> bytes:
    return z85.encode(bytes.fromhex(key))


def admit_only(
    context: zmq.Context[Any], public_keys: Iterable[str], on_refusal: Callable[[], None] | None = None
) -> ThreadAuthenticator:
    """Lets only those keys into the context's CURVE servers. Call it before `bind`, and `stop` the result.

    CURVE alone admits anyone who knows the server's public key.
    """
    from zmq.auth.thread import ThreadAuthenticator  # Only now, as it brings asyncio with it.

    allowed = set(map(for_zmq, public_keys))

    def is_allowed(domain: str, key: bytes) -> bool:
        if key not in allowed and on_refusal:
            on_refusal()
        return key in allowed

    authenticator = ThreadAuthenticator(context)
    authenticator.configure_curve_callback("*", SimpleNamespace(callback=is_allowed))
    authenticator.start()
    return authenticator
