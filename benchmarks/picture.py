"""Draws the README's animation. Usage: python benchmarks/picture.py docs/animation.webp"""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from subframes import Camera, make_mask, reconstruct
from subframes.imaging.isp.srgb import linear_to_srgb, srgb_to_linear
from subframes.imaging.simulation.scene import Scene

SIDE, SUBFRAMES, MEASUREMENTS = 400, 8, 6
GAP, CAPTION = 8, 36


def side_by_side(panels: dict[str, np.ndarray]) -> Image.Image:
    picture = Image.new("RGB", ((SIDE + GAP) * len(panels) - GAP, SIDE + CAPTION), "white")
    for index, (label, linear) in enumerate(panels.items()):
        left = (SIDE + GAP) * index
        picture.paste(
            Image.fromarray(np.rint(255 * linear_to_srgb(linear.clip(0, 1))).astype(np.uint8)), (left, 0)
        )
        centre = (left + SIDE / 2, SIDE + CAPTION / 2)
        ImageDraw.Draw(picture).text(centre, label, "black", ImageFont.load_default(19), "mm")
    return picture


if __name__ == "__main__":
    camera = Camera(make_mask((SUBFRAMES, SIDE, SIDE)), bayer="RGGB")
    scene, pictures = Scene((SIDE, SIDE), colour=True), []
    for number in range(1, MEASUREMENTS + 1):
        truth = np.stack([scene.at(number + t / SUBFRAMES) for t in range(SUBFRAMES)])
        measurement = camera.forward(srgb_to_linear(truth / 255))
        grey = np.stack([measurement / (SUBFRAMES / 2)] * 3, axis=-1)
        pictures += [
            side_by_side(
                {f"The sensor's measurement {number}": grey, f"Its subframe {t + 1} of {SUBFRAMES}": frame}
            )
            for t, frame in enumerate(reconstruct(measurement, camera))
        ]
    pictures[0].save(sys.argv[1], save_all=True, append_images=pictures[1:], duration=120, loop=0, quality=80)
