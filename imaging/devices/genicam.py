"""An industrial camera, set up through the standard GenICam feature names."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from subframes.errors import InputError, RunError
from subframes.imaging.camera.bayer import BAYER_ORDERS, BayerOrder, shifted_order
from subframes.imaging.camera.geometry import Readout
from subframes.imaging.camera.pixel_formats import PixelFormat
from subframes.imaging.devices.base import RATE_TOLERANCE, Frame
from subframes.imaging.devices.genicam_features import Features
from subframes.imaging.devices.genicam_sdks import GenTl, Pylon
from subframes.logs import log

USB_LIMIT = Path("/sys/module/usbcore/parameters/usbfs_memory_mb")

_BUFFERS, _USB_SHARE = 16, 0.8
_FORMAT_NAME = re.compile(r"(?:Mono|Bayer(RG|BG|GR|GB))(8|10|12|14|16|1[02]p|1[02]Packed)")
_GIGE_ID_LIMIT = 2**16 - 1  # GigE's frame numbers run from 1 to this, and then start again.


def parse_format(name: str) -> tuple[BayerOrder | None, PixelFormat]:
    if not (match := _FORMAT_NAME.fullmatch(name)):
        raise InputError(f"`{name}` is no raw format; use one such as Mono8, Mono12p or BayerRG12Packed")
    order = next((order for order in BAYER_ORDERS if order[:2] == match[1]), None)
    return order, PixelFormat(f"uint{match[2]}" if match[2].isdigit() else match[2].lower())


class GenicamDevice:
    def __init__(self, sdk: Pylon | GenTl) -> None:
        self._sdk, self._features = sdk, Features(sdk)
        self.problems: list[str] = []
        self._last_id: int | None = None
        self._number = -1

    def set_up(
        self,
        pixel_format: str,
        readout: Readout,
        bayer: BayerOrder | None,
        features: Mapping[str, object],
        fps: float | None = None,
    ) -> None:
        """Sets the format and the region, makes the camera linear, sets `fps`, and sets `features` last."""
        self._pixels = parse_format(pixel_format)[1]
        # Two buckets in one frame have no common region, so there the frames are cropped later.
        top, left, *_ = readout.region if readout.buckets == 1 else (0, 0)
        self._shape = readout.frame_shape(whole_sensor=readout.buckets == 2)
        flips = {"ReverseX": ("horizontal", "both"), "ReverseY": ("vertical", "both")}
        # A camera remembers its settings, so those that are not asked for are put back, if it has them.
        for name, value in {
            "OffsetX": 0,
            "OffsetY": 0,
            "TriggerMode": "Off",
            **dict.fromkeys(flips, 0),
        }.items():
            self._features.try_set(name, value)
        settings: dict[str, object] = {name: 1 for name, kinds in flips.items() if readout.mirror in kinds}
        settings |= {"PixelFormat": pixel_format, "Height": self._shape[0], "Width": self._shape[1]}
        settings |= {name: offset for name, offset in (("OffsetY", top), ("OffsetX", left)) if offset}
        for name, value in settings.items():
            self._features.set(name, value)
        if stuck := [name for name in self._features.make_linear() if name not in features]:
            self.problems.append(f"the camera's counts are not linear, as it keeps {' and '.join(stuck)} on")
        is_triggered = features.get("TriggerMode") == "On"
        if is_triggered:  # A limit on the rate would have it pass over triggers.
            self._features.try_set("AcquisitionFrameRateEnable", 0)
        elif fps:
            self._features.try_set("AcquisitionFrameRate", fps)
        for name, value in features.items():
            self._features.set(name, value)
        self._check_order(bayer, readout)
        rate = float(self._features.get("ResultingFrameRate") or 0)
        if fps and rate and not is_triggered and abs(rate / fps - 1) > RATE_TOLERANCE:
            self.problems.append(f"the camera runs at {rate:.4g} fps, but its `fps` is {fps:g}")
        # Only GigE cameras count in anything but nanoseconds.
        self._ticks_per_second = float(self._features.get("GevTimestampTickFrequency") or 1e9)
        self._buffers = _usb_buffers(self._pixels.frame_bytes(self._shape)) if self._sdk.is_usb else _BUFFERS

    def start(self) -> None:
        self._sdk.start(self._buffers)

    def next_frame(self, timeout: float) -> Frame | None:
        if not (grab := self._sdk.grab(timeout)):
            return None
        if grab.data is None:  # Its number may be invalid too, so the next whole frame tells what was lost.
            return Frame(self._number + 1, None, None)
        step = 1 if self._last_id is None else grab.frame_id - self._last_id
        is_wrap = (
            step < 0 and self._last_id is not None and _GIGE_ID_LIMIT // 2 < self._last_id <= _GIGE_ID_LIMIT
        )
        self._number += max(1, step + _GIGE_ID_LIMIT * is_wrap)
        self._last_id = grab.frame_id
        stride = self._pixels.frame_bytes(self._shape[1:]) + grab.row_padding if grab.row_padding else None
        counts = self._pixels.unpack(grab.data, self._shape, stride)
        return Frame(self._number, counts, grab.ticks / self._ticks_per_second or None)

    def close(self) -> None:
        self._sdk.close()

    def _check_order(self, bayer: BayerOrder | None, readout: Readout) -> None:
        """Only some cameras rename their format as the region moves, so either name may be right."""
        named = parse_format(name := self._sdk.get("PixelFormat"))[0]
        top, left, *_ = readout.region
        rows, columns = readout.sensor
        flips = (
            (rows - 1) * (readout.mirror in ("vertical", "both")),
            (columns - 1) * (readout.mirror in ("horizontal", "both")),
        )
        offsets = [(0, 0), (top, left), (top + flips[0], left + flips[1])]
        if named not in [bayer and shifted_order(bayer, *offset) for offset in offsets]:
            raise InputError(f"the camera delivers {name}, which does not go with `bayer: {bayer or 'null'}`")


def _usb_buffers(frame_bytes: int) -> int:
    """Returns how many buffers fit into the memory that Linux allows all USB transfers, 16 MB by default."""
    if not USB_LIMIT.exists() or not (megabytes := int(USB_LIMIT.read_text())):
        return _BUFFERS
    buffers = min(_BUFFERS, int(_USB_SHARE * megabytes * 2**20 / frame_bytes))
    hint = f"as root, run `echo 1000 > {USB_LIMIT}`, which `subframes service` does at each start"
    if buffers < 2:
        raise RunError(f"Linux allows USB transfers {megabytes} MB, too little for two frames; {hint}")
    if buffers < _BUFFERS:
        log.warning("few buffers fit into the memory for USB transfers", buffers=buffers, hint=hint)
    return buffers
