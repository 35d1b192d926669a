"""Draws the README's picture from the built-in scene. Usage: python benchmarks/picture.py docs/picture.jpg"""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from subframes import Camera, make_mask, reconstruct
from subframes.imaging.isp.srgb import linear_to_srgb, srgb_to_linear
from subframes.imaging.simulation.scene import Scene

SIDE, SHOWN = 512, (0, 3, 7)

if __name__ == "__main__":
    camera, scene = Camera(make_mask((8, SIDE, SIDE)), bayer="RGGB"), Scene((SIDE, SIDE), colour=True)
    measurement = camera.forward(srgb_to_linear(np.stack([scene.at(1 + t / 8) for t in range(8)]) / 255))
    frames = reconstruct(measurement, camera)
    panels = {"One measurement": np.stack([measurement / 4] * 3, axis=-1)}
    panels |= {f"Subframe {t + 1} of 8": frames[t] for t in SHOWN}
    picture = Image.new("RGB", ((SIDE + 8) * len(panels) - 8, SIDE + 48), "white")
    for index, (label, light) in enumerate(panels.items()):
        left = (SIDE + 8) * index
        picture.paste(
            Image.fromarray(np.rint(255 * linear_to_srgb(light.clip(0, 1))).astype(np.uint8)), (left, 0)
        )
        ImageDraw.Draw(picture).text(
            (left + SIDE / 2, SIDE + 26), label, "black", ImageFont.load_default(30), "mm"
        )
    picture.save(sys.argv[1], quality=88)
