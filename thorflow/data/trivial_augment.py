"""TrivialAugment (Müller and Hutter, 2021) with its wide ranges: one change, at any strength."""

import math
from collections.abc import Callable

from PIL import Image, ImageEnhance, ImageOps

GREY = (128, 128, 128)
"""Fills what a rotation or a shear uncovers."""

_MOST_SHEAR = 0.99
_MOST_SHIFT = 32 / 224  # Of a side. The usual 32 pixels would move a small image out of sight.
_MOST_DEGREES = 135
_MOST_ENHANCEMENT = 0.99

Change = Callable[[Image.Image, float], Image.Image]
"""Its strength is from −1 to 1, and changes nothing at 0."""


def _affine(image: Image.Image, *coefficients: float) -> Image.Image:
    method = Image.Transform.AFFINE
    bilinear = Image.Resampling.BILINEAR
    return image.transform(image.size, method, coefficients, bilinear, fillcolor=GREY)


def _enhancing(enhancer: Callable[[Image.Image], ImageEnhance._Enhance]) -> Change:
    return lambda image, strength: enhancer(image).enhance(1 + _MOST_ENHANCEMENT * strength)


CHANGES: dict[str, Change] = {
    "identity": lambda image, _: image,
    "shear_x": lambda image, s: _affine(image, 1, _MOST_SHEAR * s, 0, 0, 1, 0),
    "shear_y": lambda image, s: _affine(image, 1, 0, 0, _MOST_SHEAR * s, 1, 0),
    "shift_x": lambda image, s: _affine(image, 1, 0, _MOST_SHIFT * s * image.width, 0, 1, 0),
    "shift_y": lambda image, s: _affine(image, 1, 0, 0, 0, 1, _MOST_SHIFT * s * image.height),
    "rotate": lambda image, s: image.rotate(
        _MOST_DEGREES * s, Image.Resampling.BILINEAR, fillcolor=GREY
    ),
    "brightness": _enhancing(ImageEnhance.Brightness),
    "colour": _enhancing(ImageEnhance.Color),
    "contrast": _enhancing(ImageEnhance.Contrast),
    "sharpness": _enhancing(ImageEnhance.Sharpness),
    "posterize": lambda image, s: ImageOps.posterize(image, 8 - round(6 * abs(s))),
    "solarize": lambda image, s: ImageOps.solarize(image, round(256 * (1 - abs(s)))),
    "autocontrast": lambda image, _: ImageOps.autocontrast(image),
    "equalize": lambda image, _: ImageOps.equalize(image),
}


def trivial_augment(image: Image.Image, draw: float) -> Image.Image:
    """One uniform number decides both: the change by its first digits, the strength by the rest."""
    rest, index = math.modf(draw * len(CHANGES))
    change = list(CHANGES.values())[int(index)]
    return change(image, 2 * rest - 1)
