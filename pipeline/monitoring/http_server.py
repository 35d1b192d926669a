"""Serves `/metrics` and `/health` from threads of the supervisor."""

from __future__ import annotations

import json
import socket
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

from prometheus_client.exposition import choose_encoder

from subframes.errors import RunError
from subframes.logs import log
from subframes.pipeline.graph.model import MetricsSettings
from subframes.pipeline.monitoring.prometheus import StatusMetrics
from subframes.pipeline.status import read_status

_MOST_CLIENTS = 16


class MetricsServer(ThreadingTCPServer):
    """It asks for the status as any other process would, so a supervisor that is stuck shows as unhealthy."""

    allow_reuse_address = daemon_threads = True

    def __init__(self, settings: MetricsSettings, run: str) -> None:
        self.run, self.is_local = run, settings.host.is_loopback
        self.address_family = socket.AF_INET6 if settings.host.version == 6 else socket.AF_INET
        self._clients: set[object] = set()
        try:
            super().__init__((str(settings.host), settings.port), _Handler)
        except OSError as error:
            raise RunError(
                f"metrics: cannot listen on {settings.host} port {settings.port}: {error.strerror}"
            ) from error
        Thread(target=self.serve_forever, name="metrics", daemon=True).start()
        log.info("serving metrics", host=str(settings.host), port=self.server_address[1])

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._clients.add(request)
        return len(self._clients) <= _MOST_CLIENTS

    def shutdown_request(self, request: Any) -> None:
        self._clients.discard(request)
        super().shutdown_request(request)

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = 5

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if self.server.is_local and not _is_local(self.headers.get("Host", "localhost")):
            # A web site can point its own name at this machine, and would then be let read the answer.
            self._reply(HTTPStatus.FORBIDDEN, b"ask for localhost or 127.0.0.1\n")
        elif path not in ("/metrics", "/health"):
            self._reply(HTTPStatus.NOT_FOUND, b"there are /metrics and /health\n")
        else:
            self._reply_from_status(path)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _reply_from_status(self, path: str) -> None:
        try:
            status = read_status(self.server.run)
        except RunError:
            self._reply_with_health(False, "stuck", {})
            return
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._reply(HTTPStatus.OK, encode(StatusMetrics(status)), content_type)
        else:
            problems = {name: node["problem"] for name, node in status["nodes"].items() if node["problem"]}
            if status["problems"]:  # No node's name can hold a bracket.
                problems["(graph)"] = "; ".join(status["problems"])
            self._reply_with_health(status["healthy"], status["state"], problems)

    def _reply_with_health(self, healthy: bool, state: str, problems: dict[str, str]) -> None:
        body = json.dumps({"healthy": healthy, "state": state, "problems": problems}).encode() + b"\n"
        self._reply(HTTPStatus.OK if healthy else HTTPStatus.SERVICE_UNAVAILABLE, body, "application/json")

    def _reply(self, code: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


def _is_local(host_header: str) -> bool:
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
