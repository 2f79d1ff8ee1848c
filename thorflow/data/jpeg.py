"""A quick way from a JPEG file to a resized part of it, on libjpeg-turbo and OpenCV."""

import math
import struct

import cv2
import numpy as np
import simplejpeg

from thorflow.data.images import Encoded, turn_of

Box = tuple[float, float, float, float]

_BASELINE = 0xC0
_PROGRESSIVE = 0xC2
_METADATA = 0xE1
_SHRINKS = (8, 4, 2, 1)

cv2.setNumThreads(0)  # Each image has a thread or a process already.


def resized_part(image: Encoded, box: Box, size: int) -> np.ndarray | None:
    """None for a file that needs Pillow: another format, CMYK, or pixels that must be turned."""
    frame = _frame_header(image.data)
    if frame is None:
        return None
    left, top, right, bottom = box
    most = min(right - left, bottom - top) / size
    shrink = next((each for each in _SHRINKS if each <= most), 1)
    # The format can't be entered in the middle, but a lower height ends its decoding early.
    data = bytearray(image.data)
    height = image.height
    if data[frame + 1] == _BASELINE:
        height = min(height, 16 * math.ceil(bottom / 16))
        struct.pack_into(">H", data, frame + 5, height)
    try:
        pixels = simplejpeg.decode_jpeg(
            data,
            fastdct=True,
            fastupsample=True,
            min_height=math.ceil(height / shrink),
            min_width=math.ceil(image.width / shrink),
            strict=False,
        )
    except ValueError:  # Pillow takes more kinds of damage, and it has read this file before.
        return None
    down, across = len(pixels) / height, pixels.shape[1] / image.width
    part = pixels[_between(top * down, bottom * down), _between(left * across, right * across)]
    # Bilinear sampling would skip pixels from here on.
    method = cv2.INTER_AREA if min(part.shape[:2]) > 2 * size else cv2.INTER_LINEAR
    return cv2.resize(part, (size, size), interpolation=method)


def mirrored(pixels: np.ndarray) -> np.ndarray:
    """NumPy is slow to copy three bytes at a time."""
    return cv2.flip(pixels, 1)


def _between(start: float, stop: float) -> slice:
    end = max(1, round(stop))
    return slice(min(round(start), end - 1), end)


def _frame_header(data: bytes) -> int | None:
    """Where it begins."""
    place = 2
    has_metadata = False
    while data[:2] == b"\xff\xd8" and place + 10 <= len(data) and data[place] == 0xFF:
        marker, length = struct.unpack_from(">BH", data, place + 1)
        if marker in (_BASELINE, _PROGRESSIVE):
            is_plain = data[place + 9] in (1, 3) and (not has_metadata or turn_of(data) is None)
            return place if is_plain else None
        has_metadata |= marker == _METADATA
        place += 2 + length
    return None
