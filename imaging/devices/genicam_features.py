"""Reads and writes a GenICam camera's features, under the standard's names or the older ones that it has."""

from __future__ import annotations

import math

from subframes.errors import InputError
from subframes.imaging.devices.genicam_sdks import GenTl, Pylon

_OTHER_NAMES = {
    "ExposureTime": ["ExposureTimeAbs"],
    "Gain": ["GainAbs"],
    "AcquisitionFrameRate": ["AcquisitionFrameRateAbs"],
    "AcquisitionFrameRateEnable": ["AcquisitionFrameRateEnabled"],
    "ResultingFrameRate": [
        "BslResultingAcquisitionFrameRate",
        "ResultingFrameRateAbs",
        "AcquisitionResultingFrameRate",
    ],
    "GammaEnable": ["GammaEnabled"],
    "LightSourcePreset": ["BslLightSourcePreset", "LightSourceSelector"],
}
# Each of these bends the response, changes it with the scene, or mixes a pixel with its neighbours, which
# the mask makes unlike. On Basler's colour cameras, a light source preset brings an sRGB curve with it.
_LINEAR: dict[str, object] = {
    **dict.fromkeys(["ExposureAuto", "GainAuto", "BalanceWhiteAuto", "BlackLevelAuto"], "Off"),
    **dict.fromkeys(["LightSourcePreset", "BslColorSpace", "PgiMode"], "Off"),
    "BslColorSpaceMode": "RGB",
    "GammaEnable": 0,
    "Gamma": 1,
    **dict.fromkeys(["LUTEnable", "ProcessedRawEnable", "ColorTransformationEnable"], 0),
    **dict.fromkeys(["ColorAdjustmentEnable", "SharpeningEnable", "BslNoiseReduction"], 0),
    **dict.fromkeys(["BslContrast", "BslBrightness"], 0),
}


class Features:
    def __init__(self, sdk: Pylon | GenTl) -> None:
        self._sdk = sdk

    def get(self, name: str) -> str | None:
        """Returns None if the camera lacks the feature, or hides it in its present state."""
        return self._read(self._own_name(name))

    def set(self, name: str, value: object) -> None:
        """Raises `InputError` if the camera does not take the value."""
        if name in ("AcquisitionFrameRate", "AcquisitionFrameRateAbs"):  # Either is ignored until enabled.
            self.try_set("AcquisitionFrameRateAuto", "Off")
            self.try_set("AcquisitionFrameRateEnable", 1)
        if name == "Gain" and self.get(name) is None and self.get("GainRaw") is not None:
            name, value = "GainRaw", self._raw_gain(value)
        name, text = self._own_name(name), str(int(value) if isinstance(value, bool) else value)
        if _is_same(self._read(name), text):  # A feature that cannot be written may be right already.
            return
        try:
            self._sdk.set(name, text)
        except Exception as error:  # Each SDK has its own kinds.
            cause = " ".join(str(error).split()).split(" : ")[0][:200]
            raise InputError(f"the camera does not take {name} = {text} ({cause})") from error

    def try_set(self, name: str, value: object) -> bool:
        try:
            self.set(name, value)
        except InputError:
            return False
        return True

    def make_linear(self) -> list[str]:
        """Switches off all that makes counts other than proportional to light. Returns what stayed on."""
        self.try_set("DefectPixelCorrectionMode", "StaticOnly")  # A masked pixel would pass for a defect.
        stuck = [name for name, value in _LINEAR.items() if self.get(name) and not self.try_set(name, value)]
        return [name for name in stuck if name != "Gamma" or not _is_same(self.get("GammaEnable"), "0")]

    def _raw_gain(self, decibels: object) -> int:
        lowest = round(self._sdk.minimum("GainRaw"))
        if decibels:
            raise InputError(
                "this camera counts gain in units that differ by model, so it takes only `gain: 0`; "
                f"for more, set `features: {{GainRaw: N}}`, from {lowest} up, by the formula in its manual"
            )
        return lowest

    def _own_name(self, name: str) -> str:
        names = [name, *_OTHER_NAMES.get(name, ())]
        return next((other for other in names if self._read(other) is not None), name)

    def _read(self, name: str) -> str | None:
        try:
            return self._sdk.get(name)
        except Exception:  # Each SDK has its own kinds.
            return None


def _is_same(present: str | None, wanted: str) -> bool:
    present = {"false": "0", "true": "1"}.get(str(present).lower(), str(present))
    try:
        return math.isclose(float(present), float(wanted), rel_tol=1e-12)
    except ValueError:
        return present == wanted
