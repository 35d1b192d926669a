"""Keeps out other web sites, and those who lack the token."""

from __future__ import annotations

import base64
import hmac
from contextlib import suppress

from aiohttp import web

from subframes.nodes.preview.tokens import Token

HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def refuse_other_sites(request: web.Request) -> None:
    """A browser sends a password that it knows with any site's requests, so the token alone is not enough."""
    headers = request.headers
    is_foreign = "Origin" in headers and headers["Origin"].partition("://")[2] != headers.get("Host")
    follows_a_link = request.path == "/" and headers.get("Sec-Fetch-Dest") == "document"
    if is_foreign or not (follows_a_link or headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")):
        raise web.HTTPForbidden(text="The preview does not answer other web sites.\n")


def require_token(request: web.Request, token: Token) -> None:
    if hmac.compare_digest(_offered_token(request), token.text.encode()):
        return
    if token.is_generated:
        scheme, hint = "Bearer", "Open the URL that the log or `subframes status` gives, with its token."
    else:
        scheme, hint = "Basic", "Give the preview's token as the password, with any user name."
    raise web.HTTPUnauthorized(headers={"WWW-Authenticate": f'{scheme} realm="subframes"'}, text=f"{hint}\n")


def _offered_token(request: web.Request) -> bytes:
    """Never from a cookie, which a browser would send to every other port of this host too."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    with suppress(ValueError):
        if "token" in request.query:
            return request.query["token"].encode()
        if scheme.lower() == "basic":
            return base64.b64decode(value).partition(b":")[2]
        if scheme.lower() == "bearer":
            return value.encode()
    return b""
