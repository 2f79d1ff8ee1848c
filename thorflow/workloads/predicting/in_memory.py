"""An image that a Python program holds, as the same pixels that its file would give."""

from typing import Any

import numpy as np
from PIL import Image

from thorflow.data.images import _to_rgb, _turn_upright, decode_image
from thorflow.errors import InputError


def picture_of(given: Any) -> Image.Image:
    """It leaves `given` as it is."""
    if isinstance(given, bytes):
        return decode_image(given)
    if isinstance(given, np.ndarray):
        given = _from_array(given)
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
    turn = _turn_upright(given)
    rgb = _to_rgb(given)
    return rgb if turn is None else rgb.transpose(turn)


def _from_array(array: np.ndarray) -> Image.Image:
    # Floats could run to 1 or to 255, or be normalised already, and a guess would go unseen.
    if array.dtype != np.uint8:
        raise InputError(f"the array is {array.dtype}. Give uint8 pixels, from 0 to 255")
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or not array.size:
        raise InputError(
            f"the array's shape is {array.shape}. Give (height, width), or that with 3 or 4 "
            "channels last"
        )
    return Image.fromarray(array)
