"""Memory-mapped streaming from a Video4Linux device."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import re
import select
from collections import deque
from collections.abc import Mapping
from fcntl import ioctl
from pathlib import Path

from subframes.errors import InputError, suggestion
from subframes.imaging.camera.bayer import BayerOrder
from subframes.imaging.camera.pixel_formats import PixelFormat
from subframes.imaging.devices import v4l2_ioctls as v4l2
from subframes.imaging.devices.base import Frame

_BUFFERS = 8
_JETSON_ROW_BYTES = 64


class FrameCounter:
    """Numbers frames by their times too, as a driver's count may miss a lost frame, or start again."""

    def __init__(self, is_regular: bool) -> None:
        self._is_regular = is_regular
        self._intervals: deque[float] = deque(maxlen=32)
        self._last: tuple[int, float] | None = None
        self._number = 0

    def __call__(self, driver_sequence: int, seconds: float) -> int:
        if self._last:
            step, interval = max(1, driver_sequence - self._last[0]), seconds - self._last[1]
            if self._is_regular and interval > 0:
                self._intervals.append(interval / step)
                # The rate is learned, since a camera's stated one is often not the one that it runs at.
                step = max(step, round(interval / sorted(self._intervals)[len(self._intervals) // 3]))
            self._number += step
        self._last = driver_sequence, seconds
        return self._number


class V4l2Device:
    def __init__(
        self,
        path: Path,
        size: tuple[int, ...],
        pixels: PixelFormat,
        bayer: BayerOrder | None,
        controls: Mapping[str, int],
        is_triggered: bool,
    ) -> None:
        self._path, self._size, self._pixels = path, size, pixels
        self._count = FrameCounter(not is_triggered)
        self._maps: list[mmap.mmap] = []
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        try:
            self._check_capabilities()
            self._set_controls(controls)
            self._stride = self._set_format(bayer)
            self._map_buffers()
        except BaseException:
            self.close()
            raise

    def start(self) -> None:
        ioctl(self._descriptor, v4l2.STREAMON, ctypes.c_int32(v4l2.VIDEO_CAPTURE))

    def next_frame(self, timeout: float) -> Frame | None:
        if not select.select([self._descriptor], [], [], timeout)[0]:
            return None
        buffer = v4l2.Buffer(type=v4l2.VIDEO_CAPTURE, memory=v4l2.MEMORY_MMAP)
        try:
            ioctl(self._descriptor, v4l2.DQBUF, buffer)
        except BlockingIOError:
            return None
        seconds, counts = buffer.timestamp.tv_sec + buffer.timestamp.tv_usec / 1e6, None
        # A damaged frame may come with its full length, so the flag counts too.
        is_whole = buffer.bytesused >= self._pixels.frame_bytes(self._size, self._stride)
        if is_whole and not buffer.flags & v4l2.BUF_FLAG_ERROR:
            counts = self._pixels.unpack(
                self._maps[buffer.index][: buffer.bytesused], self._size, self._stride
            )
        frame = Frame(self._count(buffer.sequence, seconds), counts, seconds)
        ioctl(self._descriptor, v4l2.QBUF, buffer)
        return frame

    def close(self) -> None:
        for memory in self._maps:
            memory.close()
        os.close(self._descriptor)  # This also stops the stream.

    def _check_capabilities(self) -> None:
        try:
            ioctl(self._descriptor, v4l2.QUERYCAP, found := v4l2.Capability())
        except OSError as error:
            if error.errno != errno.ENOTTY:
                raise
            raise InputError(f"{self._path} is no Video4Linux device") from error
        able = found.device_caps if found.capabilities & v4l2.CAP_DEVICE_CAPS else found.capabilities
        if not (able & v4l2.CAP_VIDEO_CAPTURE and able & v4l2.CAP_STREAMING):
            raise InputError(
                f"{self._path} does not stream single-plane video; try the camera's other /dev/video"
            )

    def _set_controls(self, wanted: Mapping[str, int]) -> None:
        known = self._controls()
        # A Jetson's capture times out in bypass mode, and its rows must fill whole 64-byte lines.
        row_bytes = -(-self._pixels.frame_bytes(self._size[1:]) // _JETSON_ROW_BYTES) * _JETSON_ROW_BYTES
        for_jetson = {"bypass_mode": 0, "preferred_stride": row_bytes}
        for name, value in ({k: v for k, v in for_jetson.items() if k in known} | dict(wanted)).items():
            if name not in known:
                raise InputError(f"{self._path} has no control `{name}`; {suggestion(name, known)}")
            if not known[name].minimum <= value <= known[name].maximum:
                raise InputError(
                    f"`{name}` runs from {known[name].minimum} to {known[name].maximum}, not {value}"
                )
            control = v4l2.Control(id=known[name].id, value=value, high_value=value >> 32)
            ioctl(
                self._descriptor, v4l2.S_EXT_CTRLS, v4l2.Controls(count=1, controls=ctypes.addressof(control))
            )

    def _controls(self) -> dict[str, v4l2.QueryControl]:
        """By the names that v4l2-ctl shows."""
        known, last = dict[str, v4l2.QueryControl](), 0
        while True:
            try:
                ioctl(
                    self._descriptor,
                    v4l2.QUERY_EXT_CTRL,
                    query := v4l2.QueryControl(id=last | v4l2.CTRL_FLAG_NEXT_CTRL),
                )
            except OSError:
                return known
            known[re.sub(r"[^a-z0-9]+", "_", query.name.decode().lower()).strip("_")], last = query, query.id

    def _set_format(self, bayer: BayerOrder | None) -> int:
        """Returns the bytes from one row to the next."""
        code = v4l2.FOURCCS[bayer, self._pixels.name]
        request = v4l2.Format(type=v4l2.VIDEO_CAPTURE)
        request.fmt.pix = v4l2.PixFormat(
            *self._size[::-1], int.from_bytes(code.encode(), "little"), v4l2.FIELD_NONE
        )
        ioctl(self._descriptor, v4l2.S_FMT, request)
        given = request.fmt.pix
        given_code = given.pixelformat.to_bytes(4, "little").decode(errors="replace")
        if (given_code, (given.height, given.width)) != (code, self._size):
            meaning = next(
                (f"{x[0] or 'mono'} {x[1]}" for x, c in v4l2.FOURCCS.items() if c == given_code), "not raw"
            )
            raise InputError(
                f"{self._path} offers {given.height}x{given.width} `{given_code}` ({meaning}) for "
                f"{self._size[0]}x{self._size[1]} `{code}`; "
                "check `format`, the mask's size and the camera's `bayer`"
            )
        return given.bytesperline or self._pixels.frame_bytes(self._size[1:])

    def _map_buffers(self) -> None:
        request = v4l2.RequestBuffers(_BUFFERS, v4l2.VIDEO_CAPTURE, v4l2.MEMORY_MMAP)
        ioctl(self._descriptor, v4l2.REQBUFS, request)
        for index in range(request.count):
            buffer = v4l2.Buffer(index=index, type=v4l2.VIDEO_CAPTURE, memory=v4l2.MEMORY_MMAP)
            ioctl(self._descriptor, v4l2.QUERYBUF, buffer)
            self._maps.append(
                mmap.mmap(self._descriptor, buffer.length, access=mmap.ACCESS_READ, offset=buffer.m.offset)
            )
            ioctl(self._descriptor, v4l2.QBUF, buffer)
