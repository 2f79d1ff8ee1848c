"""From images of any size to a batch of normalised, channels-last inputs."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from thorflow.data import jpeg
from thorflow.data.images import Encoded, Picture, decode_image
from thorflow.data.trivial_augment import GREY, trivial_augment
from thorflow.records.model import ImageInput
from thorflow.settings import Augmentation, Preprocessing

Box = jpeg.Box
Input = Preprocessing | ImageInput
_LUMA = np.array([0.299, 0.587, 0.114])

# What each of an image's random numbers is for. A begun run depends on these places.
_FLIP = 0
_SHIFT = slice(1, 3)
_BOX_PLACE = slice(3, 5)
_BOX_TRIES = slice(5, 25)
_JITTER = slice(25, 28)
_VERTICAL_FLIP = 28
_QUARTER_TURNS = 29
_ROTATION = 30
_POLICY = 31


def evaluation_batch(images: Iterable[Picture], settings: Input) -> np.ndarray:
    return normalized([evaluation_pixels(each, settings) for each in images], settings)


def evaluation_pixels(image: Picture, settings: Input) -> np.ndarray:
    if isinstance(image, Encoded):
        image = decode_image(image.data, settings)
    return np.asarray(_resized(image, centre(image, settings), settings))


def training_pixels(
    images: Iterable[Picture],
    draws: np.ndarray,
    settings: Preprocessing,
    augmentation: Augmentation,
    decoder: str = "pillow",
) -> list[np.ndarray]:
    """`draws` has a row of uniform numbers for each image, and is the only source of chance."""
    size = settings.size
    shift = augmentation.shift
    crops = [
        np.asarray(_augmented(image, row, settings, augmentation, decoder))
        for image, row in zip(images, draws, strict=True)
    ]
    if shift:
        padded = np.pad(crops, ((0, 0), (shift, shift), (shift, shift), (0, 0)), "reflect")
        corners = (draws[:, _SHIFT] * (2 * shift + 1)).astype(int)
        for index, (top, left) in enumerate(corners.tolist()):
            crops[index] = padded[index, top : top + size, left : left + size]
    return crops


def _augmented(
    image: Picture,
    draws: np.ndarray,
    settings: Preprocessing,
    augmentation: Augmentation,
    decoder: str,
) -> Picture:
    box = None
    if augmentation.random_resized_crop:
        box = _random_box(image, draws, augmentation.least_area, settings.fit)
    crop = _part(image, box or centre(image, settings), settings, decoder)
    if augmentation.color_jitter:
        crop = _jittered(_pillow(crop), 1 + augmentation.color_jitter * (2 * draws[_JITTER] - 1))
    if augmentation.flip and draws[_FLIP] < 0.5:
        crop = _mirrored(crop)
    if augmentation.vertical_flip and draws[_VERTICAL_FLIP] < 0.5:
        crop = np.flipud(np.asarray(crop))
    if augmentation.quarter_turns:
        crop = np.rot90(np.asarray(crop), int(4 * draws[_QUARTER_TURNS]))
    if augmentation.rotation:
        degrees = augmentation.rotation * (2 * draws[_ROTATION] - 1)
        crop = _pillow(crop).rotate(degrees, Image.Resampling.BILINEAR, fillcolor=GREY)
    if augmentation.trivial_augment:
        crop = trivial_augment(_pillow(crop), draws[_POLICY])
    return crop


def centre(image: Picture, settings: Input) -> Box:
    height, width = shape_of(image)
    sides = (height, width) if settings.fit == "squash" else (min(height, width),) * 2
    down, across = (side * settings.crop_share for side in sides)
    return (width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2


def _random_box(image: Picture, draws: np.ndarray, least_area: float, fit: str) -> Box | None:
    """Its aspect is 3:4 to 4:3 of a square's, or of a squashed image's. None if no try fits."""
    height, width = shape_of(image)
    usual_stretch = math.sqrt(width / height) if fit == "squash" else 1
    from_left, from_top = draws[_BOX_PLACE].tolist()
    for area, aspect in draws[_BOX_TRIES].reshape(-1, 2).tolist():
        side = math.sqrt((least_area + (1 - least_area) * area) * height * width)
        stretch = usual_stretch * (4 / 3) ** (aspect - 0.5)
        across, down = side * stretch, side / stretch
        if across <= width and down <= height:
            left, top = from_left * (width - across), from_top * (height - down)
            return left, top, min(width, left + across), min(height, top + down)
    return None


def _part(image: Picture, box: Box, settings: Input, decoder: str) -> Picture:
    size = settings.size
    if decoder == "turbo" and isinstance(image, Encoded):
        pixels = jpeg.resized_part(image, box, size)
        if pixels is not None:
            return pixels
    return _resized(*_coarsest(image, box, settings), settings)


def _coarsest(image: Picture, box: Box, settings: Input) -> tuple[Picture, Box]:
    """Decoded as coarsely as leaves enough pixels in the box. Evaluation decodes every pixel."""
    if not isinstance(image, Encoded):
        return image, box
    left, top, right, bottom = box
    small = decode_image(
        image.data, settings, int(min(right - left, bottom - top) // settings.size)
    )
    across, down = small.width / image.width, small.height / image.height
    right, bottom = min(right * across, small.width), min(bottom * down, small.height)
    return small, (left * across, top * down, right, bottom)


def _resized(image: Picture, box: Box, settings: Input) -> Picture:
    size = settings.size
    if shape_of(image) == (size, size) and box == (0, 0, size, size):
        return image
    return _pillow(image).resize(
        (size, size), Image.Resampling[settings.interpolation.upper()], box
    )


def _jittered(image: Image.Image, factors: np.ndarray) -> Image.Image:
    """Brightness, contrast and saturation are all linear, so one pass applies the three."""
    brightness, contrast, saturation = factors
    grey = np.asarray(image.reduce(image.width), float).ravel() @ _LUMA
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    matrix = brightness * np.column_stack([mixing, np.full(3, (1 - contrast) * grey)])
    return image.convert("RGB", tuple(matrix.ravel().tolist()))


def _mirrored(image: Picture) -> Picture:
    if isinstance(image, np.ndarray):
        return jpeg.mirrored(image)
    return _pillow(image).transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def _pillow(image: Picture) -> Image.Image:
    assert not isinstance(image, Encoded)
    return Image.fromarray(image) if isinstance(image, np.ndarray) else image


def shape_of(image: Picture) -> tuple[int, ...]:
    return image.shape[:2] if isinstance(image, np.ndarray) else (image.height, image.width)


def normalized(images: Sequence[np.ndarray] | np.ndarray, settings: Input) -> np.ndarray:
    # A row of pixels at a time: NumPy is slow to broadcast over an axis of three.
    size = settings.size
    mean, std = (
        np.tile(255 * np.array(part, np.float32), size) for part in (settings.mean, settings.std)
    )
    batch = np.empty((len(images), size, 3 * size), np.float32)
    for rows, image in zip(batch, images, strict=True):  # One image fits the processor's cache.
        rows[...] = image.reshape(rows.shape)
        rows -= mean
        rows /= std
    return batch.reshape(-1, size, size, 3)
