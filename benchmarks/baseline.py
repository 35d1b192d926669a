"""The yardsticks: GAP-TV as the field runs it, in NumPy and scikit-image, and the Bayesian paper's l1 GAP."""

import numpy as np
import pywt
from scipy.fft import dct, idct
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


def l1_gap(measurement: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """GAP with soft thresholds in Daubechies-8 x DCT. They fall over time and towards coarse levels."""
    energy = np.maximum(np.sum(mask * mask, axis=0), 1)
    frames, accumulated = np.zeros(mask.shape), np.zeros(measurement.shape)
    for threshold in np.geomspace(1, 0.05, 60):
        predicted = np.sum(mask * frames, axis=0)
        accumulated += measurement - predicted
        frames = frames + mask * ((accumulated - predicted) / energy)
        scaling, *levels = pywt.wavedec2(dct(frames, axis=0, norm="ortho"), "db8", "periodization", 4)
        shrunk = [
            [np.sign(band) * np.maximum(np.abs(band) - threshold * 2.0 ** (level - 3), 0) for band in bands]
            for level, bands in enumerate(levels)
        ]
        frames = idct(pywt.waverec2([scaling, *shrunk], "db8", "periodization"), axis=0, norm="ortho")
    return frames
