"""V4L2 drivers at the ioctl boundary. A plain file stands for the device, so that it can be mapped."""

import ctypes
import errno
import json
import os
import time

import numpy as np

from subframes.imaging.devices import v4l2, v4l2_ioctls
from subframes.nodes.capture.v4l2 import CaptureV4l2

BUFFER_BYTES, BUFFERS = 2**16, 3


class Driver:
    """A Jetson's. Frame n is `rows(n)`, as bytes. `script` says what goes wrong with which.

    The sensor's mode 0 is another size, and slower. `sensor` holds the values that it really runs with.
    """

    def __init__(self, fourcc, size, rows, script=(), pace=0):
        self.fourcc, self.size, self.rows, self.script, self.pace = fourcc, size, rows, dict(script), pace
        self.ranges = {  # The minimum, the maximum and the default.
            "Sensor Mode": (0, 5, 0),
            "Gain": (16, 170, 16),
            "Exposure": (13, 683709, 2495),
            "Frame Rate": (2_000_000, 21_000_000, 21_000_000),
            "Bypass Mode": (0, 1, 0),
            "Override Enable": (0, 1, 0),
            "Preferred Stride": (0, 65535, 0),
            "Wide": (0, 2**40, 0),
        }
        self.controls = {name: limits[0] for name, limits in self.ranges.items()} | {"Bypass Mode": 1}
        self.queued, self.sensor, self.mode = [], None, None
        self.number, self.handed_back, self.to_flush, self.is_recovering = -1, 0, 0, False

    def __call__(self, descriptor, request, argument):
        name = next(name for name, value in vars(v4l2_ioctls).items() if value == request).lower()
        assert (request >> 16) & 0x3FFF == ctypes.sizeof(argument)
        if not hasattr(self, name):
            raise OSError(errno.ENOTTY, "Inappropriate ioctl for device")
        getattr(self, name)(argument, descriptor)

    def querycap(self, capability, _):
        capability.capabilities = v4l2_ioctls.CAP_VIDEO_CAPTURE | v4l2_ioctls.CAP_STREAMING

    def query_ext_ctrl(self, query, _):
        query.id = (query.id & 0xFFFF) + 1
        if query.id > len(self.ranges):
            raise OSError(errno.EINVAL, "no more")
        name, (query.minimum, query.maximum, query.default_value) = list(self.ranges.items())[query.id - 1]
        query.name = name.encode()

    def s_ext_ctrls(self, controls, _):
        name = list(self.ranges)[ctypes.c_uint32.from_address(controls.controls).value - 1]
        lowest, highest, _ = self.ranges[name]
        self.controls[name] = min(
            max(ctypes.c_int64.from_address(controls.controls + 12).value, lowest), highest
        )

    def s_fmt(self, request, _):
        pix = request.fmt.pix
        pix.height, pix.width = self.size
        pix.pixelformat = int.from_bytes(self.fourcc.encode(), "little")
        pix.bytesperline = self.stride = self.controls.get("Preferred Stride") or self.rows(0).shape[1]
        if "Sensor Mode" in self.controls:
            self.mode, self.ranges["Frame Rate"] = (
                self.controls["Sensor Mode"],
                (2_000_000, *[60_000_000] * 2),
            )

    def reqbufs(self, request, descriptor):
        request.count = BUFFERS
        os.ftruncate(descriptor, BUFFERS * BUFFER_BYTES)

    def querybuf(self, buffer, _):
        buffer.length, buffer.m.offset = BUFFER_BYTES, buffer.index * BUFFER_BYTES

    def qbuf(self, buffer, descriptor):
        os.pwrite(descriptor, b"\xee" * BUFFER_BYTES, buffer.index * BUFFER_BYTES)  # The sensor has it again.
        self.queued.append(buffer.index)

    def streamon(self, *_):
        self.sensor = {"Gain": 16, "Exposure": 9999, "Frame Rate": 60_000_000}  # The mode's own registers.
        if self.controls.get("Override Enable"):
            self.sensor = {name: self.controls[name] for name in self.sensor}

    def dqbuf(self, buffer, descriptor):
        assert self.sensor and not self.controls.get("Bypass Mode")
        if self.script.get(self.number + 1) in ("timeout", "timeout without a reset"):
            self.is_recovering, self.to_flush = self.script.pop(self.number + 1) == "timeout", BUFFERS
        buffer.index, buffer.bytesused = self.queued.pop(0), self.stride * self.size[0]
        if self.to_flush:
            self.to_flush, self.handed_back = self.to_flush - 1, self.handed_back + 1
            buffer.sequence, buffer.flags = self.handed_back, v4l2_ioctls.BUF_FLAG_ERROR
            return
        self.number += 1
        while (fault := self.script.get(self.number)) == "lost":
            self.number += 1
        time.sleep(self.pace)
        if fault == "unplugged":
            raise OSError(errno.ENODEV, "No such device")
        self.handed_back = 0 if fault == "reset" or self.is_recovering else self.handed_back + 1
        self.is_recovering, rows = False, self.rows(self.number)
        data = np.pad(rows, ((0, 0), (0, self.stride - rows.shape[1])), constant_values=255)
        buffer.sequence = self.handed_back
        buffer.bytesused = os.pwrite(descriptor, data, buffer.index * BUFFER_BYTES) - 9 * (fault == "short")
        buffer.flags = v4l2_ioctls.BUF_FLAG_ERROR * (fault == "damaged")
        buffer.timestamp = v4l2_ioctls.Timeval(
            *divmod(5_000_000_000 + 20_000 * self.number + 900 * (self.number % 3), 10**6)
        )


class StandardDriver(Driver):
    """Has the usual requests: a few frame rates, which a new format resets, and even regions."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.ranges, self.controls, self.fps, self.region = {}, {}, None, None

    def s_fmt(self, request, descriptor):
        super().s_fmt(request, descriptor)
        self.fps = 30

    def s_parm(self, request, _):
        numerator, denominator = request.parm.capture.timeperframe
        self.fps = min([15, 30, 60], key=lambda fps: abs(fps - denominator / numerator))
        request.parm.capture.timeperframe[:] = 1, self.fps

    def s_selection(self, selection, _):
        self.region = selection.r.left & ~1, selection.r.top & ~1, selection.r.width, selection.r.height

    def g_selection(self, selection, _):
        selection.r = v4l2_ioctls.Rectangle(*self.region)


class Camera(CaptureV4l2):
    """Plays `frames.npy`, which lies beside its device, as 12 bits at the top of each word."""

    def open(self, camera):
        frames, setup = (
            np.load(self.params.device.with_name("frames.npy")),
            json.loads(self.params.device.with_name("driver.json").read_text()),
        )
        script = {} if self.context.resume else {int(n): fault for n, fault in setup["script"].items()}
        words = (frames << 4 | frames >> 8).view(np.uint8)
        v4l2.ioctl = Driver(
            setup["fourcc"], frames.shape[1:], lambda n: words[n % len(words)], script, pace=0.02
        )
        return super().open(camera)
