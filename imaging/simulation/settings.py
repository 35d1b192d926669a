"""What can be wrong with a simulated rig. Every default is the ideal."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, model_validator

from subframes.settings import Settings

SceneName = Literal["landscape", "sparks"]
Pixels = Annotated[float, Field(ge=-1000, le=1000)]

_TYPICAL = {
    **{"element": 2, "rotation": 0.3, "defocus": 0.5, "leak": 0.02, "stray": 0.01, "vignetting": 0.25},
    **{"gain_spread": 0.01, "hot_pixels": 0.0002, "photons": 2000, "noise": 0.002, "bits": 12},
}
_PRESETS = {"dmd": _TYPICAL, "piezo": _TYPICAL | {"step": 2}}


class RigSettings(Settings):
    """The modulator, optics, light and sensor of a simulated camera. Lengths are in the sensor's pixels."""

    rig: Literal["ideal", "dmd", "piezo"] = "ideal"
    """Gives the other keys values that are typical of that kind of rig."""

    element: float = Field(default=1, ge=0.5, le=64)
    """The side of one value of the mask, which is magnified about its centre."""
    rotation: float = Field(default=0, ge=-20, le=20)
    """Of the mask against the sensor, in degrees, anticlockwise."""
    defocus: float = Field(default=0, ge=0, le=5)
    """The standard deviation of the mask's blur."""
    leak: float = Field(default=0, ge=0, lt=1)
    """The transmission of a closed element."""
    stray: float = Field(default=0, ge=0, lt=1)
    """The share of the light that is scattered evenly over the sensor."""
    vignetting: float = Field(default=0, ge=0, lt=1)
    """The share of the light that the corners lose."""

    step: float = Field(default=0, ge=0, le=32)
    """How far a piezo moves the mask's first pattern down in each subframe. It then returns the same way."""
    smear: float = Field(default=1, ge=0, le=1)
    """The share of each subframe in which the piezo moves: 1 for a steady sweep, and 0 if it jumps."""
    lag: float = Field(default=0, ge=-2, le=2)
    """How many subframes the piezo is behind the exposure."""

    drift: tuple[Pixels, Pixels] = (0, 0)
    """The rows and columns by which the mask creeps after calibration."""
    drift_rotation: float = Field(default=0, ge=-5, le=5)
    """Degrees, anticlockwise."""
    drift_scale: float = Field(default=1, ge=0.9, le=1.1)
    drift_start: NonNegativeInt = 0
    drift_over: int = Field(default=30, ge=1)
    """The drift begins at exposure `drift_start`, goes on steadily for this many, and then stays."""

    flicker: float = Field(default=0, ge=0, le=1)
    """The light's `(max - min) / (max + min)`, at twice the frequency of the mains."""
    mains: float = Field(default=50, gt=0)

    gain_spread: float = Field(default=0, ge=0, le=0.2)
    """The relative standard deviation of the pixels' gains."""
    hot_pixels: float = Field(default=0, ge=0, le=0.05)
    """The share of pixels that are bright whatever the light."""
    noise: float = Field(default=0, ge=0)
    """The standard deviation of read noise, as a fraction of one subframe's white."""
    photons: float | None = Field(default=None, gt=0, le=1e12)
    """Electrons that white gives in one subframe, for shot noise."""
    bits: int | None = Field(default=None, ge=1, le=16)
    """Rounds to whole counts of this depth."""
    lost: Annotated[float, Field(ge=0, le=0.9)] | list[NonNegativeInt] = 0
    """Exposures that never arrive, with no counter to show it: their share, or a list of their numbers."""
    seed: int = Field(default=0, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, values: Any) -> Any:
        return _PRESETS.get(str(values.get("rig")), {}) | values if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _check_piezo(self) -> RigSettings:
        if not self.step and (self.lag or self.smear != 1):
            raise ValueError("`lag` and `smear` describe a piezo; set `rig: piezo`, or its `step`")
        return self

    @property
    def dtype(self) -> str:
        """The type of the measurements."""
        return "float32" if self.bits is None else "uint8" if self.bits <= 8 else "uint16"

    @property
    def is_drifting(self) -> bool:
        return any(self.drift) or self.drift_rotation != 0 or self.drift_scale != 1

    @property
    def changes_mask(self) -> bool:
        """Whether the sensor sees anything but the mask as it is given."""
        optics = self.element - 1, self.rotation, self.defocus, self.leak, self.stray, self.step
        return any(optics) or self.is_drifting
