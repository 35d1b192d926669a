# A simulated two-bucket sensor: 312x320, 32 subframes at 30 fps, so 960 frames a second.
camera:
  mask: mask.npy        # (T, H, W) for the first bucket; the second gets its complement
  buckets: 2
  fps: 30
nodes:
  capture:     {type: capture.simulate, measurements: 10, bits: 12, noise: 0.01}
  reconstruct: {type: reconstruct, input: capture}
  video:       {type: record.video, input: reconstruct, directory: out/video, max_size: 20GB}
