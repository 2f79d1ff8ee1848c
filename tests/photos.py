"""Made-up photos, which have detail at every scale as real ones do."""

import numpy as np
from PIL import Image, ImageDraw


def made_up_photo(seed, width=128, height=96):
    random = np.random.default_rng([seed, 77])
    pixels = np.full((height, width, 3), 128.0)
    for cells, strength in ((4, 50), (10, 30), (32, 25)):
        shades = random.integers(0, 192, (cells, cells, 1), np.uint8)
        coarse = shades + random.integers(0, 64, (cells, cells, 3), np.uint8)
        layer = Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)
        pixels += (np.asarray(layer) / 128 - 1) * strength
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def part_with_a_crack(seed):
    """All lie alike under one fixed camera. Only the crack and the sensor's noise differ."""
    random = np.random.default_rng(seed)
    part = made_up_photo(10**6)
    corner = np.array([12 + seed % 8 * 13, 12 + seed // 8 % 6 * 13])
    ImageDraw.Draw(part).line((*corner, *(corner + random.integers(5, 9, 2))), "black", 2)
    noisy = np.asarray(part) + random.normal(0, 2, (part.height, part.width, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
