"""Keeps out other web sites, and those who lack the token."""

from __future__ import annotations

import base64
import hmac
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web

HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def admit(request: web.Request, token: str | None) -> None:
    """Raises the refusal, if there is one."""
    host = request.headers.get("Host", "")
    # A site can point its own name at 127.0.0.1, and the browser then lets it read the answers.
    if token is None and not _is_loopback(host):
        raise web.HTTPForbidden(text="Without a token, the preview answers only as localhost.\n")
    if _is_from_another_site(request, host):
        raise web.HTTPForbidden(text="The preview does not answer other web sites.\n")
    if token is not None and not hmac.compare_digest(_offered_token(request), token.encode()):
        raise web.HTTPUnauthorized(
            headers={"WWW-Authenticate": 'Basic realm="subframes"'},
            text="Give the preview's token as the password, with any user name.\n",
        )


def _is_loopback(host: str) -> bool:
    """Any port will do, as an SSH tunnel may change it."""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    return False


def _is_from_another_site(request: web.Request, host: str) -> bool:
    headers = request.headers
    if "Origin" in headers and headers["Origin"].partition("://")[2] != host:
        return True
    follows_a_link = request.path == "/" and headers.get("Sec-Fetch-Dest") == "document"
    return headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") and not follows_a_link


def _offered_token(request: web.Request) -> bytes:
    """Not from a cookie, which every other port of this host would be sent, nor from the URL."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(value).partition(b":")[2]
        if scheme.lower() == "bearer":
            return value.encode()
    return b""
