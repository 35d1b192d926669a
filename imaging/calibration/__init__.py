"""Makes a camera file from calibration frames, or corrects one from ordinary captures."""
