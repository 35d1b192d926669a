"""What each fitted constant of the Bayesian methods means. `fitted.py` holds their values.

Brightness is in units of the scene's white, and every noise is a variance. A constant named `a_by_b` is the
power of b in a. T enters as T / 8. The type of a constant says where the fit may take it.
"""

from typing import Annotated, NamedTuple

Positive = Annotated[float, 0, None]
Power = Annotated[float, None, None]
Share = Annotated[float, 0, 1]


class Pace(NamedTuple):
    """How far a step goes. Within these ranges no linear mode can grow: see `stable_gain`."""

    momentum: Annotated[float, 0, 0.9]
    memory: Annotated[float, 0, 0.5]
    gain: Annotated[float, 0, 0.98]
    """As a share of the stability limit."""
    damping: Positive
    """Times the sensor's noise over the step's level."""

    def stable_gain(self) -> float:
        """Returns the factor on the data step's correction.

        The recursion is `m = x + momentum (x - x_before)`, `u = memory u - m`, `x' = a (m + gain b u)`, where
        a is what the prior passes of a mode and b what the mask sees of it. For a and b in [0, 1] it first
        turns unstable at a = b = 1, when `gain = (1 + memory) (1 + 1 / (1 + 2 momentum))`.
        """
        return self.gain * (1 + self.memory) * (1 + 1 / (1 + 2 * self.momentum))


class Schedule(NamedTuple):
    """The error that is assumed of the estimate. It falls geometrically over the steps."""

    first: Positive
    first_by_contrast: Power
    last: Positive
    last_by_contrast: Power
    misfit_weight: Positive
    """A block's own misfit adds to its error, which damps any oscillation."""
    sensor_weight: Positive
    bright_weight: Positive
    """The sensor's noise adds to it too, and more so where the block is bright."""
    frame_growth: Positive
    """How much the shrinkage of single subframes gains on the other from the first step to the last."""


class Shrinkage(NamedTuple):
    """The prior of a block."""

    neighbour_weight: Positive
    child_weight: Positive
    """A slab's variance is read from the coefficient, its four neighbours and the next temporal frequency."""
    slab_odds: Positive
    slab_evidence: Positive
    slab_knee: Positive
    """The odds of the slab are `odds + evidence * snr^2`, and its Wiener gain is `snr / (snr + knee)`."""
    frame_neighbour_weight: Positive
    frame_noise: Positive
    frame_shrink: Annotated[float, 0, 2]
    """For coefficients of single subframes. Above 1 it over-relaxes."""
    change_noise: Positive
    change_block_weight: Positive
    change_shrink: Annotated[float, 0, 0.5]
    """For their changes between subframes."""


class Spectrum(NamedTuple):
    """How signal and error spread over a block's frequencies, given the mask and the block's motion."""

    variance_by_power: Power
    variance_by_frequency: Power
    """The data step's prior variance, by the mask's power at a temporal frequency and by that frequency."""
    still_noise: Positive
    still_noise_by_length: Power
    still_noise_by_strength: Power
    still_noise_by_motion: Power
    """At temporal frequency 0."""
    noise_by_frequency: Power
    noise_by_length: Power
    noise_by_strength: Power
    """At the others."""
    block_mean_prior: Positive
    still_prior_by_detail: Power
    detail_slope_by_blur: Power
    detail_slope_by_repetition: Power
    detail_slope_by_motion: Power
    frequency_slope_by_motion: Power
    least_activity: Positive
    """The frame's own statistics refine the prior: each coefficient's mean gain, plus this floor."""
    motion_unit: Positive
    motion_unit_by_contrast: Power
    """A block's motion is 1 plus its temporal variance over this unit."""
    frame_noise_by_motion: Power
    frame_slope_by_repetition: Power
    frame_detail_slope_by_motion: Power
    final_damping: Positive
    """For the last projection onto the data, times the sensor's noise over the contrast."""


class DctConstants(NamedTuple):
    """For the steps of `bayes` on a fixed grid."""

    pace: Pace
    schedule: Schedule
    shrinkage: Shrinkage
    spectrum: Spectrum


class Paths(NamedTuple):
    """For finding each block's path, and joining the blocks again."""

    damping: Positive
    """Times the step's level. It holds a path still where the picture is flat."""
    wobble: Share
    """How much is kept of a path's departure from a parabola."""
    rest: Positive
    """A path within about this many pixels of rest is drawn to it. It would follow the estimate's errors."""
    weight_by_variance: Power
    """Where blocks overlap, each counts by this power of its posterior variance."""


class MotionConstants(NamedTuple):
    """For the steps that follow motion. `Shrinkage` and `Spectrum` are those of the others."""

    pace: Pace
    schedule: Schedule
    paths: Paths


class WaveletConstants(NamedTuple):
    """For the message passing of `bayes-wavelet`. Its model has no constants, as it infers them all."""

    gain: Positive
    memory: Share
    dark_pixel_damping: Positive
    """For the data step."""
    mean_damping: Share
    variance_damping: Share
    """How much of a new message is taken."""
    variance_share: Positive
    least_variance_share: Positive
    """Left alone, the variances of frequencies that carry little shrink for ever, and these stop moving."""
    predicted_view_noise: Positive
    seen_view_noise: Positive
    view_gain_by_blur: Power
    """The log of the factor on a view's correction, for a fully blurred mask."""
    noise_share: Positive
    first_variance: Positive
    first_variance_by_frequency: Power
    first_slab: Positive
    first_slab_by_frequency: Power
    first_noise: Positive
    tolerated_rise: Positive
    """A step is shortened if its misfit would lie more than this share above the least so far."""


class CameraPowers(NamedTuple):
    """A factor for the camera is `exp(sum(power * trait))`, with the traits that `camera_traits` gives."""

    length: Power
    strength: Power
    buckets: Power
    blur: Power
    weakness: Power
    gaps: Power
    repetition: Power
    long_gaps: Power
    long_weakness: Power
    heavy_blur: Power


class PosteriorWeights(NamedTuple):
    """The posterior variance is a weighted sum of five parts, with factors for the camera."""

    within: Positive
    """The mean variance that the last steps' own shrinkage left."""
    between: Positive
    """The variance between their results."""
    motion: Positive
    """The square of the estimate's change between subframes, as errors of timing are errors of brightness."""
    detail: Positive
    """The square of its change between pixels."""
    moving_detail: Positive
    """The geometric mean of that and its variance over the exposure."""
    of_spread: CameraPowers
    """For the first three parts."""
    of_detail: CameraPowers
    """A weak or sparse mask hides motion, so any edge may have moved."""
    of_moving_detail: CameraPowers
