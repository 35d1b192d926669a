# A recorder to leave running: all measurements are kept for a while, and each motion becomes a clip.
# Watch it, and trigger it by hand, at the URL that the log and `subframes status` give.
camera:
  mask: mask.npy        # (T, H, W); relative paths start at this file's folder
  fps: 30
nodes:
  # For a real camera: {type: capture.v4l2, device: /dev/video0, format: uint12}
  capture:     {type: capture.simulate, realtime: true, loop: true, bits: 12, noise: 0.01}
  raw:
    type: record.raw
    input: capture
    directory: out/raw
    max_size: 20GB
    min_free: 1GB
    keep_events: {max_size: 5GB, min_free: 500MB}   # each event's raw data, for longer than the rest
  trigger:     {type: trigger, input: capture, pre_roll: 0.5s, post_roll: 0.5s}
  reconstruct: {type: reconstruct, input: trigger, method: auto}
  video:       {type: record.video, input: reconstruct, directory: out/events, max_size: 5GB, min_free: 500MB}
  preview:     {type: preview, input: {measurements: capture, subframes: reconstruct}}
