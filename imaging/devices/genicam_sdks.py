"""The two ways to a GenICam camera: Basler's pylon, and any vendor's GenTL producer through harvesters."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from subframes.errors import InputError, RunError

_TRANSPORTS = {"usb": "BaslerUsb", "gige": "BaslerGigE", "emulator": "BaslerCamEmu"}


class Grab(NamedTuple):
    frame_id: int
    data: bytes | None
    row_padding: int
    ticks: int


class Pylon:
    def __init__(self, transport: str, serial: str | None) -> None:
        if transport == "emulator":
            os.environ.setdefault("PYLON_CAMEMU", "1")
        from pypylon import pylon

        self._pylon, factory = pylon, pylon.TlFactory.GetInstance()
        # One transport layer alone is asked, since a general search also probes the network.
        self._layer = factory.CreateTl(_TRANSPORTS[transport])
        found = self._layer.EnumerateDevices() if self._layer else ()
        chosen = found[_choose([device.GetSerialNumber() for device in found], serial)]
        self._camera = pylon.InstantCamera(self._layer.CreateDevice(chosen))
        self._camera.Open()
        self.is_usb = transport == "usb"

    def feature(self, name: str) -> Any:
        return self._camera.GetNodeMap().GetNode(name)

    def set(self, name: str, text: str) -> None:
        self.feature(name).FromString(text)

    def get(self, name: str) -> str:
        return self.feature(name).ToString()

    def minimum(self, name: str) -> float:
        return self.feature(name).Min

    def start(self, buffers: int) -> None:
        self._camera.MaxNumBuffer.Value = buffers
        self._camera.StartGrabbing(self._pylon.GrabStrategy_OneByOne)

    def grab(self, timeout: float) -> Grab | None:
        result = self._camera.RetrieveResult(int(1000 * timeout), self._pylon.TimeoutHandling_Return)
        if self._camera.IsCameraDeviceRemoved():
            raise RunError("the camera was unplugged")
        if not result.IsValid():
            return None
        with result:
            if not result.GrabSucceeded():
                return Grab(result.BlockID, None, 0, 0)
            return Grab(result.BlockID, result.GetImageBuffer(), result.PaddingX, result.TimeStamp)

    def close(self) -> None:
        self._camera.Close()


class GenTl:
    def __init__(self, producer: Path, serial: str | None) -> None:
        from harvesters.core import Harvester

        with ExitStack() as cleanup:
            harvester = cleanup.enter_context(Harvester())
            harvester.add_file(str(producer), check_validity=True)
            harvester.update()
            index = _choose([device.serial_number for device in harvester.device_info_list], serial)
            self._acquirer = cleanup.enter_context(harvester.create(index))
            self.is_usb = harvester.device_info_list[index].tl_type == "U3V"
            self.close = cleanup.pop_all().close

    def set(self, name: str, text: str) -> None:
        self._acquirer.remote_device.node_map.get_node(name).from_string(text)

    def get(self, name: str) -> str:
        return self._acquirer.remote_device.node_map.get_node(name).to_string()

    def minimum(self, name: str) -> float:
        return self._acquirer.remote_device.node_map.get_node(name).min

    def start(self, buffers: int) -> None:
        self._acquirer.num_buffers = buffers
        self._acquirer.start()

    def grab(self, timeout: float) -> Grab | None:
        """harvesters passes over incomplete frames, which then show as a jump in the frames' numbers."""
        if not (buffer := self._acquirer.try_fetch(timeout=timeout, is_raw=True)):
            return None
        try:
            data = bytes(memoryview(buffer.raw_buffer))  # It passes for `bytes`, but the producer reuses it.
            return Grab(
                buffer.frame_id,
                data,
                _told(buffer, "padding_x"),
                _told(buffer, "timestamp"),
            )
        finally:
            buffer.parent.queue_buffer(buffer)


def _told(buffer: Any, name: str) -> int:
    """Returns a property of a buffer, or 0 if the producer does not have it."""
    from genicam.gentl import GenericException

    try:
        return getattr(buffer, name)
    except GenericException:
        return 0


def _choose(serials: Sequence[str], wanted: str | None) -> int:
    if wanted is None and len(serials) > 1:
        raise InputError(f"there are several cameras; set `serial` to one of: {', '.join(serials)}")
    if not serials or (wanted and wanted not in serials):
        raise RunError(f"found no camera {wanted or 'at all'}; connected: {', '.join(serials) or 'none'}")
    return serials.index(wanted) if wanted else 0
