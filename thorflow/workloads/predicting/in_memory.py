"""An image that a Python program holds, as the same pixels that its file would give."""

from typing import Any

import numpy as np
from PIL import Image

from thorflow.data.images import decode_image, upright_rgb
from thorflow.data.pixel_mapping import PixelMapping, to_bytes
from thorflow.errors import InputError


def picture_of(given: Any, mapping: PixelMapping) -> Image.Image:
    """It leaves `given` as it is."""
    if isinstance(given, bytes):
        return decode_image(given, mapping)
    if isinstance(given, np.ndarray):
        given = _from_array(given, mapping)
    if not isinstance(given, Image.Image):
        raise InputError(
            f"it is a {type(given).__name__}, not a path, URL, PIL image, array or file's bytes"
        )
    if not (given.width and given.height):
        raise InputError("it has no pixels")
    try:
        given.load()
    except (OSError, ValueError) as error:
        raise InputError(str(error)) from error
    return upright_rgb(given, mapping)


def _from_array(array: np.ndarray, mapping: PixelMapping) -> Image.Image:
    if array.dtype != np.uint8:
        # Floats could run to 1 or to 255, or be normalised already, and a guess would go unseen.
        if not mapping.value_range or array.dtype.kind not in "uif":
            raise InputError(f"the array is {array.dtype}. Give uint8 pixels, from 0 to 255")
        array = to_bytes(array, *mapping.value_range)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or not array.size:
        raise InputError(
            f"the array's shape is {array.shape}. Give (height, width), or that with 3 or 4 "
            "channels last"
        )
    return Image.fromarray(array)
