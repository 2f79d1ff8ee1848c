"""From images of any size to a batch of normalised, channels-last inputs."""

import math
from collections.abc import Iterable

import numpy as np
from PIL import Image

from thorflow.settings import Augmentation, Preprocessing

Box = tuple[float, float, float, float]


def evaluation_batch(images: Iterable[np.ndarray], settings: Preprocessing) -> np.ndarray:
    crops = [_resized(image, _centre(image, settings), settings.size) for image in images]
    return _normalized(np.stack(crops), settings)


def training_batch(
    images: Iterable[np.ndarray],
    draws: np.ndarray,
    settings: Preprocessing,
    augmentation: Augmentation,
) -> np.ndarray:
    """`draws` has a row of uniform numbers for each image, and is the only source of chance."""
    size, shift = settings.size, augmentation.shift
    crops = []
    for image, row in zip(images, draws, strict=True):
        box = _random_box(image, row[3:]) if augmentation.random_resized_crop else None
        crops.append(_resized(image, box or _centre(image, settings), size))
    batch = np.stack(crops)
    if augmentation.flip:
        mirrored = draws[:, 0] < 0.5
        batch[mirrored] = batch[mirrored, :, ::-1]
    if shift:
        padded = np.pad(batch, ((0, 0), (shift, shift), (shift, shift), (0, 0)), "reflect")
        for index, (top, left) in enumerate((draws[:, 1:3] * (2 * shift + 1)).astype(int).tolist()):
            batch[index] = padded[index, top : top + size, left : left + size]
    return _normalized(batch, settings)


def _centre(image: np.ndarray, settings: Preprocessing) -> Box:
    height, width = image.shape[:2]
    side = min(height, width) * settings.crop_share
    return (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2


def _random_box(image: np.ndarray, draws: np.ndarray) -> Box | None:
    """8% to 100% of the area, at an aspect of 3:4 to 4:3. None if ten tries don't fit."""
    height, width = image.shape[:2]
    for area, aspect in draws[2:22].reshape(10, 2):
        side, stretch = math.sqrt((0.08 + 0.92 * area) * height * width), (4 / 3) ** (aspect - 0.5)
        across, down = side * stretch, side / stretch
        if across <= width and down <= height:
            left, top = draws[0] * (width - across), draws[1] * (height - down)
            return left, top, min(width, left + across), min(height, top + down)
    return None


def _resized(image: np.ndarray, box: Box, size: int) -> np.ndarray:
    if image.shape[:2] == (size, size) and box == (0, 0, size, size):
        return image
    return np.asarray(Image.fromarray(image).resize((size, size), Image.Resampling.BILINEAR, box))


def _normalized(batch: np.ndarray, settings: Preprocessing) -> np.ndarray:
    # A row of pixels at a time: NumPy is slow to broadcast over an axis of three.
    rows = batch.reshape(-1, 3 * settings.size).astype(np.float32)
    rows -= np.tile(255 * np.array(settings.mean, np.float32), settings.size)
    rows /= np.tile(255 * np.array(settings.std, np.float32), settings.size)
    return rows.reshape(batch.shape)
