# A simulated camera that behaves like a live one: it never waits, and runs until Ctrl-C.
# Watch it at the URL that the log and `subframes status` give.
camera:
  mask: mask.npy        # (T, H, W); relative paths start at this file's folder
  fps: 30
nodes:
  capture:     {type: capture.simulate, realtime: true, loop: true, bits: 12, noise: 0.01}
  raw:         {type: record.raw, input: capture, directory: out/raw, max_size: 5GB, min_free: 1GB}
  reconstruct: {type: reconstruct, input: capture, method: auto, queue: {size: 2, policy: drop_oldest}}
  video:       {type: record.video, input: reconstruct, directory: out/video, max_size: 2GB, min_free: 1GB}
  preview:     {type: preview, input: {measurements: capture, subframes: reconstruct}}
