"""From images of any size to a batch of normalised, channels-last inputs."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from thorflow.data.images import Encoded, Picture, decode_image
from thorflow.records.model import ImageInput
from thorflow.settings import Augmentation, Preprocessing

Box = tuple[float, float, float, float]
Input = Preprocessing | ImageInput
_LUMA = np.array([0.299, 0.587, 0.114])


def evaluation_batch(images: Iterable[Picture], settings: Input) -> np.ndarray:
    crops = [np.asarray(_resized(each, _centre(each, settings), settings.size)) for each in images]
    return _normalized(crops, settings)


def training_batch(
    images: Iterable[Picture],
    draws: np.ndarray,
    settings: Preprocessing,
    augmentation: Augmentation,
) -> np.ndarray:
    """`draws` has a row of uniform numbers for each image, and is the only source of chance."""
    size, shift = settings.size, augmentation.shift
    crops = []
    for image, row in zip(images, draws, strict=True):
        box = _random_box(image, row[3:]) if augmentation.random_resized_crop else None
        crop = _resized(*_coarsest(image, box or _centre(image, settings), size), size)
        if augmentation.color_jitter:
            crop = _jittered(_pillow(crop), 1 + augmentation.color_jitter * (2 * row[25:28] - 1))
        crops.append(np.asarray(_mirrored(crop) if augmentation.flip and row[0] < 0.5 else crop))
    if shift:
        padded = np.pad(crops, ((0, 0), (shift, shift), (shift, shift), (0, 0)), "reflect")
        for index, (top, left) in enumerate((draws[:, 1:3] * (2 * shift + 1)).astype(int).tolist()):
            crops[index] = padded[index, top : top + size, left : left + size]
    return _normalized(crops, settings)


def _centre(image: Picture, settings: Input) -> Box:
    height, width = _shape(image)
    side = min(height, width) * settings.crop_share
    return (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2


def _random_box(image: Picture, draws: np.ndarray) -> Box | None:
    """8% to 100% of the area, at an aspect of 3:4 to 4:3. None if ten tries don't fit."""
    height, width = _shape(image)
    for area, aspect in draws[2:22].reshape(10, 2):
        side, stretch = math.sqrt((0.08 + 0.92 * area) * height * width), (4 / 3) ** (aspect - 0.5)
        across, down = side * stretch, side / stretch
        if across <= width and down <= height:
            left, top = draws[0] * (width - across), draws[1] * (height - down)
            return left, top, min(width, left + across), min(height, top + down)
    return None


def _coarsest(image: Picture, box: Box, size: int) -> tuple[Picture, Box]:
    """Decoded as coarsely as leaves `size` pixels in the box. Evaluation decodes every pixel."""
    if not isinstance(image, Encoded):
        return image, box
    left, top, right, bottom = box
    small = decode_image(image.data, int(min(right - left, bottom - top) // size))
    across, down = small.width / image.width, small.height / image.height
    right, bottom = min(right * across, small.width), min(bottom * down, small.height)
    return small, (left * across, top * down, right, bottom)


def _resized(image: Picture, box: Box, size: int) -> Picture:
    if _shape(image) == (size, size) and box == (0, 0, size, size):
        return _pillow(image) if isinstance(image, Encoded) else image
    return _pillow(image).resize((size, size), Image.Resampling.BILINEAR, box)


def _jittered(image: Image.Image, factors: np.ndarray) -> Image.Image:
    """Brightness, contrast and saturation are all linear, so one pass applies the three."""
    brightness, contrast, saturation = factors
    grey = np.asarray(image.reduce(image.width), float).ravel() @ _LUMA
    mixing = contrast * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
    matrix = brightness * np.column_stack([mixing, np.full(3, (1 - contrast) * grey)])
    return image.convert("RGB", tuple(matrix.ravel().tolist()))


def _mirrored(image: Picture) -> Picture:
    if isinstance(image, np.ndarray):
        return image[:, ::-1]
    return _pillow(image).transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def _pillow(image: Picture) -> Image.Image:
    if isinstance(image, Encoded):
        return decode_image(image.data)
    return Image.fromarray(image) if isinstance(image, np.ndarray) else image


def _shape(image: Picture) -> tuple[int, ...]:
    return image.shape[:2] if isinstance(image, np.ndarray) else (image.height, image.width)


def _normalized(images: Sequence[np.ndarray], settings: Input) -> np.ndarray:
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
