"""The yardstick for speed and quality: GAP-TV as the field runs it, in NumPy and scikit-image."""

import numpy as np
from skimage.restoration import denoise_tv_chambolle


def gap_tv_baseline(measurement: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`measurement` is scaled so that the scene's white is 1."""
    measurement, mask = measurement.astype(np.float32), mask.astype(np.float32)
    energy = np.sum(mask * mask, axis=0)
    energy[energy == 0] = 1
    frames = mask * measurement
    accumulated = np.zeros_like(measurement)
    for _ in range(40):
        predicted = np.sum(mask * frames, axis=0)
        accumulated += measurement - predicted
        frames = frames + mask * ((accumulated - predicted) / energy)
        frames = denoise_tv_chambolle(frames, 0.3, max_num_iter=5, channel_axis=0)
    return frames
