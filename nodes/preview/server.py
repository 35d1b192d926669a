"""Serves the page from a thread of its own, which sleeps until a browser calls."""

from __future__ import annotations

import asyncio
import logging
import os
import re
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from importlib.resources import files
from threading import Thread
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.nodes.preview import auth
from subframes.nodes.preview.clips import ClipBrowser
from subframes.nodes.preview.live import LiveStream, Picture
from subframes.nodes.preview.pictures import as_png, jpeg_url
from subframes.nodes.preview.tokens import Token
from subframes.pipeline.status import fire_trigger, read_status

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_CHUNK_BYTES = 2**20
# A crop's centre is given in so many steps across the picture.
_STEPS_ACROSS = 10_000


class Server:
    def __init__(
        self, listener: socket.socket, token: Token, run: str, streams: Iterable[LiveStream]
    ) -> None:
        self._token, self._run, self._clip_browser = token, run, ClipBrowser(run)
        self._streams = {stream.name: stream for stream in streams}
        # Held in memory, so that no URL is ever turned into a path.
        self._page = {file.name: file.read_bytes() for file in (files(__package__) / "page").iterdir()}
        app = web.Application(middlewares=[self._guarded])
        app.add_routes(
            [
                web.get("/api/status", self._status),
                web.get("/api/live/{stream}", self._live),
                web.get("/api/crop/{stream}", self._crop),
                web.get("/api/clips", self._clips),
                web.get("/api/frame", self._frame),
                web.get("/api/thumbnail", self._thumbnail),
                web.get("/api/download/frame", self._download_frame),
                web.get("/api/download/clip", self._download_clip),
                web.post("/api/trigger", self._trigger),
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
        for stream in self._streams.values():
            stream.close()
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()

    async def _open(self, listener: socket.socket) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        auth.refuse_other_sites(request)
        # Scripts and styles hold no secret, and the browser asks for them without the URL's token.
        if request.match_info.get("file", "") not in self._page or request.path.endswith(".html"):
            auth.require_token(request, self._token)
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

    async def _trigger(self, request: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(fire_trigger, self._run))

    async def _live(self, request: web.Request) -> web.Response:
        return _picture_response(await self._stream(request).newer_than(_whole_number(request, "seen")))

    async def _crop(self, request: web.Request) -> web.Response:
        x, y = (min(1.0, (_whole_number(request, key) or 0) / _STEPS_ACROSS) for key in "xy")
        return _picture_response(await self._stream(request).crop(_whole_number(request, "seen"), x, y))

    def _stream(self, request: web.Request) -> LiveStream:
        if not (stream := self._streams.get(request.match_info["stream"])):
            raise web.HTTPNotFound(text="The preview has no such input.")
        return stream

    async def _clips(self, request: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(self._clip_browser.clips))

    async def _frame(self, request: web.Request) -> web.Response:
        frame = await self._clip_browser.frame(*_clip_of(request), _whole_number(request, "index") or 0)
        picture = await asyncio.to_thread(jpeg_url, frame.pixels)
        return web.json_response(
            {"index": frame.number, "frames": frame.frames, "origin": frame.origin, "picture": picture}
        )

    async def _thumbnail(self, request: web.Request) -> web.Response:
        body = await self._clip_browser.thumbnail(*_clip_of(request))
        return web.Response(body=body, content_type="image/jpeg")

    async def _download_frame(self, request: web.Request) -> web.Response:
        node, name = _clip_of(request)
        frame = await self._clip_browser.frame(node, name, _whole_number(request, "index") or 0)
        headers = _attachment(f"{name.partition('.')[0]}-frame-{frame.number + 1}.png")
        body = await asyncio.to_thread(as_png, frame.pixels)
        return web.Response(body=body, content_type="image/png", headers=headers)

    async def _download_clip(self, request: web.Request) -> web.StreamResponse:
        opening = partial(self._clip_browser.open_file, *_clip_of(request), "sidecar" in request.query)
        file, name = await asyncio.to_thread(opening)
        with file:
            response = web.StreamResponse(headers=_attachment(name))
            # A clip that is still being recorded is sent as it stands now.
            response.content_length = left = os.fstat(file.fileno()).st_size
            await response.prepare(request)
            with suppress(ConnectionError):
                while chunk := await asyncio.to_thread(file.read, min(left, _CHUNK_BYTES)):
                    await response.write(chunk)
                    left -= len(chunk)
        return response


def _picture_response(picture: Picture | None) -> web.Response:
    if not picture:
        return web.Response(status=204)
    # The age is taken here, because the browser's clock may differ from this machine's.
    age = f"{max(0, time.time_ns() - picture.host_ns) / 1e9:.3f}"
    return web.Response(body=picture.body, content_type="application/json", headers={"Picture-Age": age})


def _clip_of(request: web.Request) -> tuple[str, str]:
    return request.query.get("node", ""), request.query.get("name", "")


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}


def _whole_number(request: web.Request, key: str) -> int | None:
    if key in request.query and not re.fullmatch("[0-9]{1,18}", request.query[key]):
        raise web.HTTPBadRequest(text=f"`{key}` should be a whole number.")
    return int(request.query[key]) if key in request.query else None


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(auth.HEADERS)
