"""Copies of a photo, as people and their tools make them."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps


def saved_again(image, random):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=int(random.integers(50, 96)))
    return Image.open(file).convert("RGB")


def resized(image, random):
    scale = random.uniform(0.4, 1.5)
    return image.resize([round(side * scale) for side in image.size], Image.Resampling.BICUBIC)


def cropped(image, random):
    """Up to 5% off each side."""
    left, top, right, bottom = random.uniform(0, 0.05, 4) * (image.size * 2)
    return image.crop((left, top, image.width - right, image.height - bottom))


def mirrored(image, random):
    return ImageOps.mirror(image) if random.random() < 0.75 else ImageOps.flip(image)


def recoloured(image, random):
    hue, *others = image.convert("HSV").split()
    turn = int(random.integers(-12, 13))
    image = Image.merge("HSV", [hue.point(lambda h: (h + turn) % 256), *others]).convert("RGB")
    for change in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        image = change(image).enhance(random.uniform(0.8, 1.2))
    return image


def next_frame(image, random):
    """The camera has shaken, and the sensor's noise is new."""
    margin = 0.02 * np.array(image.size)
    corner = margin * (1 + random.uniform(-0.5, 0.5, 2))
    turned = image.rotate(random.uniform(-1, 1), Image.Resampling.BICUBIC)
    pixels = np.asarray(turned.crop((*corner, *(corner + image.size - 2 * margin))))
    return Image.fromarray((pixels + random.normal(0, 3, pixels.shape)).clip(0, 255).astype("u1"))


def subject_moved(image, random):
    """The camera stands still, and a part of the scene has moved by up to 2% of its width."""
    mask = Image.new("L", image.size)
    corner = random.uniform(0.1, 0.5, 2) * image.size
    ImageDraw.Draw(mask).ellipse((*corner, *(corner + 0.4 * np.array(image.size))), fill=255)
    mask = mask.filter(ImageFilter.GaussianBlur(min(image.size) / 50))
    step = tuple(random.uniform(-0.02, 0.02, 2) * image.size)
    return Image.composite(image.rotate(0, translate=step), image, mask)


def all_at_once(image, random):
    for change in (cropped, mirrored, recoloured, resized, saved_again):
        image = change(image, random)
    return image


CHANGES = (
    saved_again,
    resized,
    cropped,
    mirrored,
    recoloured,
    next_frame,
    subject_moved,
    all_at_once,
)
