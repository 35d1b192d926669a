# A simulated monochrome camera, recorded as video and as a linear array.
camera:
  mask: mask.npy        # (T, H, W); relative paths start at this file's folder
  fps: 30
nodes:
  # For measurements of your own: {type: capture.file, path: measurements.npy}
  capture:     {type: capture.simulate, measurements: 30}
  reconstruct: {type: reconstruct, input: capture, method: auto}
  video:       {type: record.video, input: reconstruct, directory: out/video, max_size: 20GB}
  array:       {type: record.array, input: reconstruct, path: out/frames.npy}
