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
from fractions import Fraction
from pathlib import Path

from subframes.errors import InputError, suggestion
from subframes.imaging.camera.bayer import BayerOrder
from subframes.imaging.camera.pixel_formats import PixelFormat
from subframes.imaging.devices import v4l2_ioctls as v4l2
from subframes.imaging.devices.base import RATE_TOLERANCE, Frame, Timing
from subframes.logs import log

_BUFFERS = 8
_JETSON_ROW_BYTES = 64
# The exposure is limited by the frame's length, so it comes after the rate. Both count in millionths.
_JETSON_OVERRIDES, _JETSON_UNIT = ("frame_rate", "exposure", "gain"), 1e6
_BEFORE_FORMAT = (
    "sensor_mode", "hdr_enable", "bypass_mode", "override_enable", "preferred_stride", "height_align",
    "size_align",
)  # fmt: skip


class FrameCounter:
    """Numbers frames by their times too, since a driver's count may miss a lost frame, or start again."""

    def __init__(self, is_regular: bool) -> None:
        self._is_regular = is_regular
        self._intervals: deque[float] = deque(maxlen=32)
        self._last: tuple[int, float] | None = None
        self._number = self._unused = 0

    def pass_over(self) -> int:
        """Notes a buffer that the driver counted, but that no frame went into. Returns the next number."""
        self._unused += 1
        return self._number + 1

    def __call__(self, driver_sequence: int, seconds: float) -> int:
        if self._last:
            step, interval = max(1, driver_sequence - self._last[0] - self._unused), seconds - self._last[1]
            if self._is_regular and interval > 0:
                self._intervals.append(interval / step)
                # The rate is learned, since a camera's stated one is often not the one that it runs at.
                step = max(step, round(interval / sorted(self._intervals)[len(self._intervals) // 3]))
            self._number += step
        self._last, self._unused = (driver_sequence, seconds), 0
        return self._number


class V4l2Device:
    """`corner` is the top and left of a region of `size` that the sensor is to read out, if any."""

    def __init__(
        self,
        path: Path,
        size: tuple[int, ...],
        pixels: PixelFormat,
        bayer: BayerOrder | None,
        controls: Mapping[str, int],
        is_triggered: bool,
        timing: Timing = Timing(),  # noqa: B008
        corner: tuple[int, ...] = (),
    ) -> None:
        self._path, self._size, self._pixels, self._corner = path, size, pixels, corner
        self._is_triggered = is_triggered
        self.problems: list[str] = []
        self._count = FrameCounter(not is_triggered)
        self._maps: list[mmap.mmap] = []
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        try:
            self._check_capabilities()
            self._configure(bayer, controls, timing)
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
        is_flagged = buffer.flags & v4l2.BUF_FLAG_ERROR
        if is_whole and not is_flagged:
            counts = self._pixels.unpack(
                self._maps[buffer.index][: buffer.bytesused], self._size, self._stride
            )
        # After a timeout or an error, Jetson's driver hands back its queued buffers, flagged and untimed.
        number = (
            self._count.pass_over() if is_flagged and not seconds else self._count(buffer.sequence, seconds)
        )
        ioctl(self._descriptor, v4l2.QBUF, buffer)
        return Frame(number, counts, seconds or None)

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

    def _configure(self, bayer: BayerOrder | None, controls: Mapping[str, int], timing: Timing) -> None:
        """Follows the order that Jetson's driver needs, where the format picks a mode with its own ranges."""
        known = self._controls()
        # A Jetson's capture times out in bypass mode, and its rows must fill whole 64-byte lines.
        row_bytes = -(-self._pixels.frame_bytes(self._size[1:]) // _JETSON_ROW_BYTES) * _JETSON_ROW_BYTES
        first = {"bypass_mode": 0, "preferred_stride": row_bytes}
        if any(timing) or controls.keys() & _JETSON_OVERRIDES:
            first["override_enable"] = 1  # Without it, starting the stream puts the mode's own values back.
        first = {name: value for name, value in first.items() if name in known}
        first |= {name: value for name, value in controls.items() if name in _BEFORE_FORMAT}
        for name, value in first.items():
            self._set_control(name, value)
        is_selected = self._select_region()
        self._stride = self._set_format(bayer)
        if is_selected:
            self._check_region()
        rest = self._jetson_overrides(timing, controls) if first.get("override_enable") else {}
        if timing.fps and "frame_rate" not in known:
            self._set_rate(timing.fps)
        for name, value in (rest | {k: v for k, v in controls.items() if k not in first}).items():
            self._set_control(name, value)

    def _jetson_overrides(self, timing: Timing, controls: Mapping[str, int]) -> dict[str, int]:
        """Gives all three values, since one that was never set lies at its minimum: 2 fps on an IMX219."""
        known, values = self._controls(), {}
        exposure = timing.exposure or (timing.fps and 1 / timing.fps)
        for name, wish in zip(_JETSON_OVERRIDES, (timing.fps, exposure, None), strict=True):
            if control := known.get(name):
                value = round(_JETSON_UNIT * wish) if wish else control.default_value
                values[name] = min(max(value, control.minimum), control.maximum)
        if timing.fps and "frame_rate" in values:
            self._check_rate(controls.get("frame_rate", values["frame_rate"]) / _JETSON_UNIT, timing.fps)
        return values

    def _set_control(self, name: str, value: int) -> None:
        if name not in (known := self._controls()):  # Asked anew, as one control may change another's range.
            raise InputError(f"{self._path} has no control `{name}`; {suggestion(name, known)}")
        if not known[name].minimum <= value <= known[name].maximum:
            raise InputError(
                f"`{name}` runs from {known[name].minimum} to {known[name].maximum}, not {value}"
            )
        control = v4l2.Control(id=known[name].id, value=value, high_value=value >> 32)
        try:
            ioctl(
                self._descriptor, v4l2.S_EXT_CTRLS, v4l2.Controls(count=1, controls=ctypes.addressof(control))
            )
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ERANGE, errno.EACCES):
                raise
            hint = "it may be read-only, or wait for an automatic mode to be switched off before it"
            raise InputError(f"{self._path} refuses `{name}: {value}`; {hint}") from error

    def _set_rate(self, fps: float) -> None:
        request, interval = (
            v4l2.StreamParameters(type=v4l2.VIDEO_CAPTURE),
            Fraction(1 / fps).limit_denominator(),
        )
        request.parm.capture.timeperframe[:] = interval.as_integer_ratio()
        if self._if_supported(v4l2.S_PARM, request) and all(given := request.parm.capture.timeperframe):
            self._check_rate(given[1] / given[0], fps)

    def _check_rate(self, given: float, fps: float) -> None:
        if not self._is_triggered and abs(given / fps - 1) > RATE_TOLERANCE:
            self.problems.append(f"{self._path} runs at {given:.4g} fps, but the camera's `fps` is {fps:g}")

    def _select_region(self) -> bool:
        if not self._corner:
            return False
        region = v4l2.Rectangle(*self._corner[::-1], *self._size[::-1])
        if self._if_supported(
            v4l2.S_SELECTION, v4l2.Selection(v4l2.VIDEO_CAPTURE, v4l2.SEL_TGT_CROP, r=region)
        ):
            return True
        log.info("the driver cannot place a region, so `crop` must say where its mode of this size lies")
        return False

    def _check_region(self) -> None:
        ioctl(
            self._descriptor, v4l2.G_SELECTION, found := v4l2.Selection(v4l2.VIDEO_CAPTURE, v4l2.SEL_TGT_CROP)
        )
        if (given := [found.r.top, found.r.left, found.r.height, found.r.width]) != [
            *self._corner,
            *self._size,
        ]:
            raise InputError(
                f"{self._path} offers the region {given}; make that the `crop`, or drop `cropped`"
            )

    def _if_supported(self, request: int, argument: ctypes.Structure) -> bool:
        try:
            ioctl(self._descriptor, request, argument)
        except OSError as error:
            if error.errno not in (errno.ENOTTY, errno.EINVAL, errno.ENODATA):
                raise
            return False
        return True

    def _controls(self) -> dict[str, v4l2.QueryControl]:
        """Returns the controls by the names that v4l2-ctl shows."""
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
            (
                known[re.sub(r"[^a-z0-9]+", "_", query.name.decode(errors="replace").lower()).strip("_")],
                last,
            ) = query, query.id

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
