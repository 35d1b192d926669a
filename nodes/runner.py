"""`subframes.run` and `subframes.Pipeline`: graphs from Python."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from subframes.errors import InputError, RunError
from subframes.nodes.graph_process import GraphProcess
from subframes.nodes.output.subscriber import Frames, Subscription
from subframes.pipeline.status import fire_trigger, read_status, reload_graph

Config = str | os.PathLike[str] | Mapping[str, Any]

_TAP = "subframes.nodes.output.tap:Tap"
# A tap waits for its reader, who may be a person at a notebook.
_TAP_HANG_SECONDS = 1e9
_POLL_SECONDS = 0.1
_STATUS_SECONDS = 10.0


class Pipeline:
    """A graph that runs in processes of its own. As a context manager it starts, and in the end stops.

    `config` is the path of a YAML file, or a mapping of the same content whose relative paths start at the
    working folder. `overrides` maps keys such as `reconstruct.method` to values. The nodes named in
    `frames_from` keep their results for `frames` from the first measurement on. Use it from one thread.
    """

    def __init__(
        self,
        config: Config,
        overrides: Mapping[str, Any] | None = None,
        *,
        frames_from: Iterable[str] = (),
        host: str | None = None,
    ) -> None:
        if not isinstance(config, str | os.PathLike | Mapping):
            raise InputError(f"a config is a path or a mapping, not {type(config).__name__}")
        self._config, self._overrides, self._host = config, dict(overrides or {}), host
        self._frames_from = [frames_from] if isinstance(frames_from, str) else list(frames_from)
        self._process: GraphProcess | None = None
        self._readers: dict[str, _TapReader] = {}
        self._unread: dict[str, _TapReader] = {}
        self._tap_numbers = count(1)

    def start(self) -> Pipeline:
        """Returns once capture has begun. Raises `InputError` for a bad config, and else `RunError`."""
        if self.is_running:
            return self
        # Only this user can enter the folder, and so reach the taps' sockets.
        self._scratch = TemporaryDirectory(prefix="subframes-")
        if isinstance(self._config, Mapping):
            place = ["--folder", str(Path.cwd()), "--", str(self._write_config(self._config))]
        else:
            place = ["--", os.fspath(self._config)]
        self._readers = {}
        self._unread = {node: self._add_reader(node) for node in self._frames_from}
        settings = [f"--set={setting}" for setting in self._settings(self._overrides)]
        self._process = GraphProcess([*settings, *([f"--host={self._host}"] if self._host else []), *place])
        try:
            self._process.has_started.wait()
            self._process.check()
        except BaseException:
            self._process.stop()
            self._end(None)
            raise
        return self

    @property
    def is_running(self) -> bool:
        return self._process is not None and not self._process.has_ended.is_set()

    def status(self) -> dict[str, Any]:
        """Returns the snapshot that `subframes status --json` prints."""
        return read_status(self._run(), _STATUS_SECONDS)

    def trigger(self) -> None:
        """Fires the graph's `trigger` nodes. Raises `RunError` if it has none."""
        fire_trigger(self._run())

    def reload(
        self, config: Mapping[str, Any] | None = None, overrides: Mapping[str, Any] | None = None
    ) -> None:
        """Reads the file again, or takes a new mapping, and adds `overrides` to the earlier ones.

        It returns once the new graph runs. A refused config raises `InputError`, and the graph goes on.
        """
        run, merged = self._run(), self._overrides | dict(overrides or {})
        if config is not None and not isinstance(self._config, Mapping):
            raise InputError(f"this graph runs from {self._config}; edit that file, or pass `overrides`")
        if config is not None:
            self._write_config(config)
        try:
            reload_graph(run, self._settings(merged))
        except InputError:
            if isinstance(self._config, Mapping):
                self._write_config(self._config)
            raise
        self._config, self._overrides = self._config if config is None else config, merged

    def frames(self, node: str, timeout: float | None = None) -> Iterator[Frames]:
        """Yields what `node`, or `node.output`, makes of each measurement, until the stream ends.

        It begins now, or at the first measurement for a node in `frames_from`. A file source waits for the
        reader. A live one does not, so a slow reader sees sequence numbers skipped. With a `timeout` in
        seconds, so long a silence raises `RunError`.
        """
        if (reader := self._unread.pop(node, None)) is None:
            if self._process and not self.is_running:
                self._process.check()
                raise RunError(f"the graph has ended; to get all it makes, pass frames_from=[{node!r}]")
            self._run()
            reader = self._add_reader(node)
            try:
                self.reload()
            except BaseException:
                reader.close()
                raise
        assert self._process
        return reader.read(self._process, timeout)

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """Waits for the stream's end, and discards frames that nobody has read.

        It returns `seconds`, and by node the counts `captured`, `processed`, `dropped` and `restarts`. If the
        graph fails, or outlasts `timeout` seconds, it raises `RunError`.
        """
        if not self._process:
            raise RunError("the graph has not been started")
        if not self._end(timeout):
            raise RunError(f"the graph is still running after {timeout:g} s")
        self._process.check()
        return self._process.summary

    def stop(self) -> dict[str, Any]:
        """Stops capture, lets what is queued finish, and returns what `wait` does."""
        if self._process and self.is_running:
            self._process.stop()
        return self.wait()

    def __enter__(self) -> Pipeline:
        return self.start()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.stop()
        except (InputError, RunError):
            if error is None:  # Else the first error is the one to see.
                raise

    def _run(self) -> str:
        if self._process:
            self._process.check()
        if not (self._process and self._process.run and self.is_running):
            raise RunError("the graph is not running")
        return self._process.run

    def _end(self, timeout: float | None) -> bool:
        assert self._process
        for reader in self._readers.values():
            reader.close()
        if has_ended := self._process.has_ended.wait(timeout):
            self._scratch.cleanup()
        return has_ended

    def _write_config(self, config: Mapping[str, Any]) -> Path:
        path = Path(self._scratch.name, "config.yaml")
        path.write_text(_as_yaml(config), encoding="utf-8")
        return path

    def _add_reader(self, node: str) -> _TapReader:
        name = f"frames_{next(self._tap_numbers)}"
        self._readers[name] = _TapReader(node, f"ipc://{self._scratch.name}/{name}")
        return self._readers[name]

    def _settings(self, overrides: Mapping[str, Any]) -> list[str]:
        """Returns the values of `--set`, with a tap for each reader that is still open."""
        taps = {f"nodes.{name}": reader.tap for name, reader in self._readers.items() if not reader.is_closed}
        return [f"{key}={_as_yaml(value)}" for key, value in {**overrides, **taps}.items()]


class _TapReader(Subscription):
    """Its stream also ends with the graph's process, which sends no last message if it fails."""

    def __init__(self, node: str, endpoint: str) -> None:
        super().__init__(endpoint, None)
        self.tap = {"type": _TAP, "input": node, "address": endpoint, "hang_seconds": _TAP_HANG_SECONDS}

    def read(self, process: GraphProcess, timeout: float | None) -> Iterator[Frames]:
        self._process, self._timeout = process, timeout
        with self:
            yield from self

    def wait(self) -> bool:
        for polls in count(1):
            has_ended = self._process.has_ended.is_set()
            if self.poll(_POLL_SECONDS):
                return True
            if has_ended:
                self._process.check()
                break
            if self._timeout is not None and polls * _POLL_SECONDS >= self._timeout:
                raise RunError(f"`{self.tap['input']}` gave nothing for {self._timeout:g} s")
        return False


def run(
    config: Config, overrides: Mapping[str, Any] | None = None, *, host: str | None = None
) -> dict[str, Any]:
    """Runs a graph to the end of its stream, and returns what `Pipeline.wait` does.

    An interrupt stops the graph in order before it is raised.
    """
    with Pipeline(config, overrides, host=host) as pipeline:
        return pipeline.wait()


def _as_yaml(value: object) -> str:
    """JSON is YAML, and quotes all text, so that `"1e3"` stays text."""
    try:
        return json.dumps(value, default=_plain, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"a config holds only numbers, text, paths, lists and mappings: {error}") from error


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return dict(value)
    hint = "; save it, and give its path" if isinstance(value, np.ndarray) else ""
    raise TypeError(f"found {type(value).__name__}{hint}")
