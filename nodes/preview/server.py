"""Serves the page from a thread of its own, which sleeps until a browser calls."""

from __future__ import annotations

import asyncio
import logging
import re
import socket
from collections.abc import Iterable
from importlib.resources import files
from threading import Thread

from aiohttp import web
from aiohttp.typedefs import Handler

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.nodes.preview import auth
from subframes.nodes.preview.clips import ClipBrowser
from subframes.nodes.preview.live import LiveStream
from subframes.pipeline.status import read_status

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


class Server:
    def __init__(
        self, listener: socket.socket, token: str | None, run: str, feeds: Iterable[LiveStream]
    ) -> None:
        self._token, self._run, self._clip_browser = token, run, ClipBrowser(run)
        self._feeds = {feed.name: feed for feed in feeds}
        # Held in memory, so that no URL is ever turned into a path.
        self._page = {file.name: file.read_bytes() for file in (files(__package__) / "page").iterdir()}
        app = web.Application(middlewares=[self._guarded])
        app.add_routes(
            [
                web.get("/api/status", self._status),
                web.get("/api/live/{stream}", self._live),
                web.get("/api/clips", self._clips),
                web.get("/api/frame", self._frame),
                web.get("/{file:[a-z.]*}", self._file),
            ]
        )
        app.on_response_prepare.append(_add_headers)
        logging.getLogger("aiohttp.server").disabled = True  # It logs a traceback for each malformed request.
        self._runner = web.AppRunner(app, access_log=None, keepalive_timeout=30, shutdown_timeout=0.1)
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._open(listener))
        Thread(target=self._loop.run_forever, name="preview", daemon=True).start()

    def stop(self) -> None:
        for feed in self._feeds.values():
            feed.close()
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()

    async def _open(self, listener: socket.socket) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        auth.admit(request, self._token)
        try:
            return await handler(request)
        except web.HTTPException:
            raise
        except FileNotFoundError as error:
            raise web.HTTPNotFound(text="There is no such clip.") from error
        except InputError as error:
            raise web.HTTPConflict(text=str(error)) from error
        except RunError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from error
        except Exception:
            log.exception("a request failed", path=request.path)
            raise

    async def _file(self, request: web.Request) -> web.Response:
        if (name := request.match_info["file"] or "index.html") not in self._page:
            raise web.HTTPNotFound
        content_type = _TYPES[name.rpartition(".")[2]]
        return web.Response(body=self._page[name], content_type=content_type, charset="utf-8")

    async def _status(self, request: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(read_status, self._run))

    async def _live(self, request: web.Request) -> web.Response:
        if not (feed := self._feeds.get(request.match_info["stream"])):
            raise web.HTTPNotFound(text="The preview has no such input.")
        body = await feed.newer_than(_whole_number(request, "seen"))
        return web.Response(body=body, content_type="application/json") if body else web.Response(status=204)

    async def _clips(self, request: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(self._clip_browser.clips))

    async def _frame(self, request: web.Request) -> web.Response:
        node, name = request.query.get("node", ""), request.query.get("name", "")
        return web.json_response(
            await self._clip_browser.frame(node, name, _whole_number(request, "index") or 0)
        )


def _whole_number(request: web.Request, key: str) -> int | None:
    if key in request.query and not re.fullmatch("[0-9]{1,18}", request.query[key]):
        raise web.HTTPBadRequest(text=f"`{key}` should be a whole number.")
    return int(request.query[key]) if key in request.query else None


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(auth.HEADERS)
