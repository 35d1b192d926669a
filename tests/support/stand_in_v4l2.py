"""A Jetson's V4L2 driver at the ioctl boundary. A plain file stands for the device, so it can be mapped."""

import ctypes
import errno
import json
import os
import time

import numpy as np

from subframes.imaging.devices import v4l2, v4l2_ioctls
from subframes.nodes.capture.v4l2 import CaptureV4l2

BUFFER_BYTES = 2**16
CONTROLS = {1: b"Bypass Mode", 2: b"Exposure", 3: b"Preferred Stride"}


class Driver:
    """Frame n is `rows(n)`, as bytes. `script` says what goes wrong with which."""

    def __init__(self, fourcc, size, rows, script=(), pace=0):
        self.fourcc, self.size, self.rows, self.script, self.pace = fourcc, size, rows, dict(script), pace
        self.controls, self.queued = {"Bypass Mode": 1}, []
        self.number, self.handed_back, self.is_streaming = -1, 0, False

    def __call__(self, descriptor, request, argument):
        name = next(name for name, value in vars(v4l2_ioctls).items() if value == request)
        assert (request >> 16) & 0x3FFF == ctypes.sizeof(argument)
        getattr(self, name.lower())(argument, descriptor)

    def querycap(self, capability, _):
        capability.capabilities = v4l2_ioctls.CAP_VIDEO_CAPTURE | v4l2_ioctls.CAP_STREAMING

    def query_ext_ctrl(self, query, _):
        query.id = (query.id & 0xFFFF) + 1
        if query.id not in CONTROLS:
            raise OSError(errno.EINVAL, "no more")
        query.name, query.maximum = CONTROLS[query.id], 2**40

    def s_ext_ctrls(self, controls, _):
        number = ctypes.c_uint32.from_address(controls.controls).value
        self.controls[CONTROLS[number].decode()] = ctypes.c_int64.from_address(controls.controls + 12).value

    def s_fmt(self, request, _):
        pix = request.fmt.pix
        pix.height, pix.width = self.size
        pix.pixelformat, pix.bytesperline = (
            int.from_bytes(self.fourcc.encode(), "little"),
            self.controls["Preferred Stride"],
        )

    def reqbufs(self, request, descriptor):
        request.count = 3
        os.ftruncate(descriptor, 3 * BUFFER_BYTES)

    def querybuf(self, buffer, _):
        buffer.length, buffer.m.offset = BUFFER_BYTES, buffer.index * BUFFER_BYTES

    def qbuf(self, buffer, descriptor):
        os.pwrite(descriptor, b"\xee" * BUFFER_BYTES, buffer.index * BUFFER_BYTES)  # The sensor has it again.
        self.queued.append(buffer.index)

    def streamon(self, *_):
        self.is_streaming = True

    def dqbuf(self, buffer, descriptor):
        assert self.is_streaming and self.controls["Bypass Mode"] == 0
        self.number += 1
        while (fault := self.script.get(self.number)) == "lost":
            self.number += 1
        time.sleep(self.pace)
        if fault == "unplugged":
            raise OSError(errno.ENODEV, "No such device")
        self.handed_back = 0 if fault == "reset" else self.handed_back + 1
        rows = self.rows(self.number)
        data = np.pad(
            rows, ((0, 0), (0, self.controls["Preferred Stride"] - rows.shape[1])), constant_values=255
        )
        buffer.index, buffer.sequence = self.queued.pop(0), self.handed_back
        buffer.bytesused = os.pwrite(descriptor, data, buffer.index * BUFFER_BYTES) - 9 * (fault == "short")
        buffer.flags = v4l2_ioctls.BUF_FLAG_ERROR * (fault == "damaged")
        buffer.timestamp = v4l2_ioctls.Timeval(
            *divmod(5_000_000 + 20_000 * self.number + 900 * (self.number % 3), 10**6)
        )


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
