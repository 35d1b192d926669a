"""The constants of `bayes`.

They were fitted together, by gradient descent on the log of the squared error through all steps, on crops of
training clips. The crops covered T = 2 to 32, still scenes to fast occluding objects, binary and measured
masks, one and two buckets, noise and mask errors. A random search on such crops then set the step's pace.
Brightness is in units of the scene's white, and a power of T is one of T / 8.
"""

from typing import NamedTuple


class Shrinkage(NamedTuple):
    """What the kernel needs."""

    misfit_weight: float = 1.53
    """A block's own misfit adds to its noise, which damps any oscillation."""
    neighbour_weight: float = 0.0638
    child_weight: float = 0.389
    """A slab's variance is read from the coefficient, its four neighbours and the next temporal frequency."""
    slab_odds: float = 5.49
    slab_evidence: float = 11.3
    slab_knee: float = 0.0847
    """The odds of the slab are `odds + evidence * snr^2`, and its Wiener gain is `snr / (snr + knee)`."""
    frame_neighbour_weight: float = 0.532
    frame_noise: float = 0.0355
    frame_shrink: float = 1.5
    """For coefficients of single subframes. Above 1 it over-relaxes."""
    change_block_weight: float = 1.56
    change_shrink: float = 0.45
    """For their changes between subframes. Above 1/2 it would be unstable."""


SHRINKAGE = Shrinkage()

# The data step. Its prior variance is 1 at temporal frequency 1, and falls as a power of the frequency.
STILL_VARIANCE = 0.427
STILL_VARIANCE_BY_T = -0.448
VARIANCE_BY_FREQUENCY = -0.315
VARIANCE_BY_STRENGTH = -0.385
GAIN = 1.67
GAIN_BY_OVERSHOOT = 0.35
GAIN_BY_COHERENCE = -0.488
MEMORY = 0.3
MOMENTUM = 0.76
STEP_NOISE_WEIGHT = 0.249
FINAL_NOISE_WEIGHT = 2.45

# The assumed error falls geometrically from the first level to one that follows the scene's contrast.
FIRST_LEVEL = 0.58
LAST_LEVEL = 7.3e-5
LAST_LEVEL_BY_OVERSHOOT = 0.75
LAST_LEVEL_BY_CONTRAST = 0.456
SENSOR_NOISE_WEIGHT = 45.0
BRIGHT_NOISE_WEIGHT = 51.7

# How that error spreads over temporal frequencies.
STILL_NOISE = 0.346
STILL_NOISE_BY_T = -0.393
NOISE_BY_FREQUENCY = -0.614
NOISE_BY_T = 0.476

# The prior over spatial frequencies, before the frame's own statistics refine it.
BLOCK_MEAN_PRIOR = 11.8
STILL_PRIOR_BY_DETAIL = -0.368
PRIOR_BY_DETAIL = -0.0971
LEAST_ACTIVITY = 0.000957

# A blurred mask cannot place fine detail in time, and tells less in a step. Chosen by eye on real captures.
PRIOR_BY_MASK_BLUR = 0.4
STEPS_BY_MASK_BLUR = 1.2

# A block's motion is its temporal variance over a unit that follows the contrast, plus a floor.
MOTION_UNIT = 0.002
MOTION_UNIT_BY_CONTRAST = 0.816
LEAST_MOTION = 0.34
STILL_NOISE_BY_MOTION = -0.224
FREQUENCY_SLOPE_BY_MOTION = -0.0972
DETAIL_SLOPE_BY_MOTION = -0.12
FRAME_NOISE_BY_MOTION = 0.486
FRAME_NOISE_BY_MOTION_AND_DETAIL = 0.3
FRAME_NOISE_GROWTH = 9.29
CHANGE_NOISE = 0.0304
CHANGE_NOISE_BY_DETAIL = -0.564
