"""Through the real SDKs, of which only the emulators are searched, and on a stand-in for what they hide."""

from contextlib import closing
from pathlib import Path

import genicam
import numpy as np
import pytest
from helpers import json_lines, raw_entries, running, scene_frames, wait_for, write_config
from PIL import Image

from subframes import Camera, InputError, RunError, make_mask, psnr, simulate
from subframes.imaging.camera.bayer import BAYER_ORDERS
from subframes.imaging.devices import genicam as genicam_device
from subframes.imaging.devices.genicam import GenicamDevice
from subframes.imaging.devices.genicam_sdks import GenTl, Pylon
from subframes.imaging.files.video.reader import read_video

EMULATOR = {"type": "capture.genicam", "transport": "emulator"}
SIZE = (128, 160)


def playing(folder, image):
    (folder / "images").mkdir()
    Image.fromarray(image).save(folder / "images/0.png")
    return {"TestImageSelector": "Off", "ImageFileMode": "On", "ImageFilename": str(folder / "images")}


def whole_frames(device, count):
    frames = []
    while len(frames) < count:
        frames += [frame for frame in [device.next_frame(1)] if frame and frame.counts is not None]
    return frames


@pytest.mark.parametrize("order", BAYER_ORDERS)
def test_each_bayer_order_comes_through_untouched(tmp_path, order):
    image = np.random.default_rng(0).integers(0, 256, SIZE, np.uint8)
    readout = Camera(np.ones((2, *SIZE))).readout
    with closing(device := GenicamDevice(Pylon("emulator", None))):
        device.set_up(f"Bayer{order[:2]}12", readout, order, playing(tmp_path, image))
        device.start()
        assert np.array_equal(whole_frames(device, 1)[0].counts, 16 * image.astype(np.uint16))


def test_an_emulated_bayer_camera_gives_the_right_colours(tmp_path):
    order = "GRBG"
    camera, truth = Camera(make_mask((8, *SIZE)), bayer=order), scene_frames(8, SIZE, colour=True)
    np.save(tmp_path / "mask.npy", camera.mask)
    features = playing(tmp_path, simulate(truth / 8, camera, bits=8)[0])
    nodes = {
        "capture": EMULATOR | {"format": f"Bayer{order[:2]}12", "gain": 0, "features": features},
        "split": {"type": "bayer_split", "input": "capture"},
        "solve": {"type": "reconstruct", "input": "split"},
        "demosaic": {"type": "demosaic", "input": "solve", "scale": 16 * 255 / 8},
        "video": {"type": "record.video", "input": "demosaic", "directory": "video"},
    }
    with running(
        "run",
        write_config(tmp_path, nodes, bayer=order, transfer="srgb", exposure=0.01, fps=10),
        cwd=tmp_path,
    ) as run:
        wait_for(
            lambda: (
                any(len(json_lines(path)) > 2 for path in tmp_path.glob("video/*.jsonl"))
                or run.process.poll()
            )
        )
        run.stop()
    frames = np.stack(list(read_video(tmp_path / "video/000001.mp4", colour=True)))[:8]
    assert psnr(frames, truth).mean() > 20 and not run.events("unhealthy")
    assert np.abs(frames.mean(axis=(0, 1, 2)) - truth.mean(axis=(0, 1, 2))).max() < 3


def test_region_trigger_and_failed_buffers():
    camera = Camera(np.ones((2, 100, 120)), crop=(3, 8, 40, 64))
    with closing(device := GenicamDevice(sdk := Pylon("emulator", None))):
        device.set_up("Mono10", camera.readout, None, {"ExposureTime": 500.0, "Gain": 3.0})
        assert [round(float(sdk.get(x))) for x in ("OffsetY", "OffsetX", "ExposureTime", "Gain")] == [
            3,
            8,
            500,
            3,
        ]
        sdk.set("ForceFailedBufferCount", "2")
        device.start()
        first = whole_frames(device, 1)[0]
        sdk.feature("ForceFailedBuffer").Execute()
        numbers = [frame.number for frame in whole_frames(device, 25)]
        assert first.counts.shape == (40, 64) and numbers[-1] - first.number >= 27
    with closing(device := GenicamDevice(sdk := Pylon("emulator", None))):
        device.set_up("Mono8", camera.readout, None, {"TriggerSource": "Software", "TriggerMode": "On"})
        device.start()
        assert device.next_frame(0.3) is None
        sdk.feature("TriggerSoftware").Execute()
        assert whole_frames(device, 1)[0].number == 0


def test_refusals():
    readout = Camera(np.ones((2, 64, 64))).readout
    with pytest.raises(RunError, match="found no camera 123"):
        Pylon("emulator", "123")
    with closing(device := GenicamDevice(Pylon("emulator", None))):
        with pytest.raises(InputError, match="does not take Gian"):
            device.set_up("Mono8", readout, None, {"Gian": 1})
        with pytest.raises(InputError, match="does not go with `bayer: RGGB`"):
            device.set_up("BayerBG8", readout, "RGGB", {})


class AceGigE:
    """Has the older names, and starts as a colour camera leaves the factory."""

    is_usb = False

    def __init__(self, locked=(), **features):
        self.locked = locked
        self.features = dict.fromkeys(["Width", "Height", "OffsetX", "AcquisitionFrameRateEnable"], "0")
        self.features |= {
            "PixelFormat": "Mono8",
            "TriggerMode": "Off",
            "GainRaw": "200",
            "ExposureTimeAbs": "1",
        }
        self.features |= {"ExposureAuto": "Continuous", "GainAuto": "Once", "BalanceWhiteAuto": "Continuous"}
        self.features |= {
            "GammaEnable": "1",
            "Gamma": "0.4",
            "LUTEnable": "1",
            "LightSourceSelector": "Daylight",
        }
        self.features |= {"AcquisitionFrameRateAbs": "10"} | features

    def get(self, name):
        if name == "ResultingFrameRateAbs":
            is_limited = self.features["AcquisitionFrameRateEnable"] == "1"
            return str(min(float(self.features["AcquisitionFrameRateAbs"]), 90) if is_limited else 90)
        return self.features[name]

    def set(self, name, text):
        is_automatic = name == "ExposureTimeAbs" and self.features["ExposureAuto"] != "Off"
        if name not in self.features or name in self.locked or is_automatic:
            raise RuntimeError("Node is not writable")
        self.features[name] = text

    def minimum(self, name):
        return 136

    def start(self, buffers):
        self.buffers = buffers


def set_up(sdk, features=(), fps=None, size=(64, 64), pixel_format="Mono8"):
    device = GenicamDevice(sdk)
    device.set_up(pixel_format, Camera(np.ones((2, *size), bool)).readout, None, dict(features), fps)
    device.start()
    return device.problems


def test_a_camera_with_older_names_gets_its_exposure_gain_and_rate():
    ace = AceGigE()
    assert not set_up(ace, {"ExposureTime": 500.0, "Gain": 0.0, "AcquisitionFrameRate": 30})
    assert [float(ace.get(x)) for x in ("ExposureTimeAbs", "GainRaw", "ResultingFrameRateAbs")] == [
        500,
        136,
        30,
    ]
    assert not set_up(ace, fps=50) and float(ace.get("ResultingFrameRateAbs")) == 50
    assert not set_up(ace, {"TriggerMode": "On"}, fps=50) and ace.get("AcquisitionFrameRateEnable") == "0"
    assert set_up(ace, fps=120) == ["the camera runs at 90 fps, but its `fps` is 120"]
    with pytest.raises(InputError, match=r"features: \{GainRaw: N\}`, from 136"):
        set_up(ace, {"Gain": 6.0})


def test_all_that_is_not_linear_is_switched_off_or_reported():
    ace = AceGigE(locked=["Gamma"])
    assert not set_up(ace)
    names = [
        "ExposureAuto",
        "GainAuto",
        "BalanceWhiteAuto",
        "LightSourceSelector",
        "GammaEnable",
        "LUTEnable",
    ]
    assert [ace.get(name) for name in names] == ["Off"] * 4 + ["0"] * 2
    (problem,) = set_up(AceGigE(locked=["Gamma", "GammaEnable"]))
    assert "not linear, as it keeps GammaEnable and Gamma on" in problem
    assert not set_up(ace, {"LUTEnable": True}) and ace.get("LUTEnable") == "1"
    with closing(sdk := Pylon("emulator", None)):
        sdk.set("Gamma", "0.5")
        assert not set_up(sdk, fps=25) and [
            float(sdk.get(x)) for x in ("Gamma", "ResultingFrameRateAbs")
        ] == [1, 25]


def test_usb_buffers_stay_within_the_kernels_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(genicam_device, "USB_LIMIT", limit := tmp_path / "usbfs_memory_mb")
    (usb := AceGigE()).is_usb = True
    for megabytes, buffers in [(16, 3), (1000, 16), (0, 16)]:
        limit.write_text(f"{megabytes}\n")
        set_up(usb, size=(1080, 1920), pixel_format="Mono12")
        assert usb.buffers == buffers
    limit.write_text("4\n")
    with pytest.raises(RunError, match="too little for two frames; as root, run `echo 1000"):
        set_up(usb, size=(1080, 1920), pixel_format="Mono12")


def test_a_gentl_producer(folder):
    producer = next(Path(genicam.__file__).parent.rglob("viky.cti"))
    with pytest.raises(InputError, match="several cameras") as caught:
        GenTl(producer, None)
    np.save(folder / "mask.npy", make_mask((8, 400, 400)))
    serial = str(caught.value).rpartition(": ")[2].split(", ")[0]
    nodes = {
        "capture": {"type": "capture.genicam", "producer": str(producer), "serial": serial, "format": "Mono8"}
    }
    nodes["raw"] = {"type": "record.raw", "input": "capture", "directory": "raw"}
    with running("run", write_config(folder, nodes), cwd=folder) as run:
        wait_for(lambda: len(raw_entries(folder / "raw")) > 3 or run.process.poll())
        run.stop()
    first = raw_entries(folder / "raw")[0]
    assert (first.sequence, first.data.shape, first.data.dtype) == (
        0,
        (400, 400),
        np.uint8,
    ) and first.data.any()
