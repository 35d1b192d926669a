"""The token of a preview whose config gives none."""

from __future__ import annotations

import hmac
import os
import secrets
from pathlib import Path
from typing import NamedTuple

from subframes.cache import cache_folder
from subframes.logs import log

_SECRET_BYTES = 32
_TOKEN_DIGITS = 48


class Token(NamedTuple):
    text: str
    is_generated: bool
    """Only a generated token is shown in the URL. One from the config stays out of the log."""


def generated_token(config: str, node: str) -> Token:
    """Returns the same token after a restart, so that saved links go on working.

    It is derived from one secret of this user's, and differs for each config file and node.
    """
    try:
        secret = _lasting_secret(cache_folder("preview") / "secret")
    except OSError as error:
        log.warning("the preview's token will change at the next start", cause=str(error))
        secret = secrets.token_bytes(_SECRET_BYTES)
    digest = hmac.digest(secret, os.fsencode(f"{config}\0{node}"), "sha256")
    return Token(digest.hex()[:_TOKEN_DIGITS], is_generated=True)


def _lasting_secret(path: Path) -> bytes:
    """Previews that start together all append, and then all read the same first bytes."""
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b", 0) as file:
        if os.fstat(file.fileno()).st_size < _SECRET_BYTES:
            file.write(secrets.token_bytes(_SECRET_BYTES))
            os.fsync(file.fileno())
        return os.pread(file.fileno(), _SECRET_BYTES, 0)
