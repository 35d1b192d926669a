# A simulated colour camera, recorded as slow-motion video. Run it with `subframes run` and this file's name.
camera:
  mask: mask.npy        # (T, H, W); relative paths start at this file's folder
  bayer: RGGB
  fps: 30
nodes:
  # For measurements of your own: {type: capture.file, path: measurements.npy}
  capture:     {type: capture.simulate, measurements: 30, bits: 12}
  split:       {type: bayer_split, input: capture}
  reconstruct: {type: reconstruct, input: split, method: auto}
  demosaic:    {type: demosaic, input: reconstruct}
  video:       {type: record.video, input: demosaic, directory: out/video, max_size: 20GB}
