"""Where the preview listens, and the token that it asks for."""

from __future__ import annotations

import errno
import re
import socket
from ipaddress import ip_address

from pydantic import ConfigDict, Field, field_validator

from subframes.errors import InputError, SettingError
from subframes.nodes.preview.tokens import Token
from subframes.pipeline.node import Params
from subframes.settings import ConfigPath

_DEFAULT_PORTS = range(8765, 8785)
_LONGEST_TOKEN = 256
_TOKEN = re.compile(rf"[!-~]{{16,{_LONGEST_TOKEN}}}")
_MAKE_ONE = "`openssl rand -hex 16` makes one"


class PreviewSettings(Params):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    address: str = "127.0.0.1"
    port: int | None = Field(default=None, ge=0, le=65535)
    """The first free one from 8765 if left out, and any free one if 0."""
    token: str | None = Field(default=None, repr=False)
    token_file: ConfigPath | None = None

    @field_validator("address")
    @classmethod
    def _numeric(cls, address: str) -> str:
        try:
            return str(ip_address("127.0.0.1" if address == "localhost" else address))
        except ValueError:
            raise ValueError(
                f"should be an IP address of this machine, or 0.0.0.0 for all, not `{address}`; "
                "the port has a key of its own"
            ) from None

    def read_token(self) -> str | None:
        """Returns the token that the config gives, which only an address on loopback can do without."""
        key, token = "token", self.token
        if self.token_file:
            if token is not None:
                raise SettingError(key, "give `token` or `token_file`, not both")
            key = "token_file"
            try:
                with self.token_file.open(errors="replace") as file:
                    token = file.read(2 * _LONGEST_TOKEN).strip()
            except OSError as error:
                raise SettingError(key, f"{self.token_file}: {error.strerror}") from error
        if token is None and not ip_address(self.address).is_loopback:
            message = f"other machines can reach {self.address}, so set `token` or `token_file`; {_MAKE_ONE}"
            raise SettingError("address", message)
        if token is not None and not _TOKEN.fullmatch(token):
            message = f"a token is 16 to {_LONGEST_TOKEN} ASCII characters without spaces; {_MAKE_ONE}"
            raise SettingError(key, message)
        return token

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.address else socket.AF_INET
        for port in _DEFAULT_PORTS if self.port is None else [self.port]:
            try:
                return socket.create_server((self.address, port), family=family)
            except OSError as error:
                failure = error
        if failure.errno == errno.EADDRNOTAVAIL:
            raise InputError(f"{self.address} is no address of this machine; choose another `address`")
        cause = "is in use" if failure.errno == errno.EADDRINUSE else f"cannot be opened ({failure.strerror})"
        raise InputError(f"port {port} on {self.address} {cause}; choose another `port`")


def url_of(listener: socket.socket, token: Token) -> str:
    host, port = listener.getsockname()[:2]
    if ip_address(host).is_unspecified:
        host = socket.gethostname()
    query = f"?token={token.text}" if token.is_generated else ""
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/{query}"
