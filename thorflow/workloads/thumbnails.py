"""Small pictures for a report's galleries."""

import io

from PIL import Image

_SIDE = 160


def small_jpeg(*images: Image.Image) -> bytes:
    """Each in a square, one below the other."""
    sheet = Image.new("RGB", (_SIDE, _SIDE * len(images)), "#f1f5f9")
    for row, image in enumerate(images):
        # Not ImageOps.pad, which fails where the shorter side would round to no pixels.
        scale = _SIDE / max(image.size)
        width, height = (max(1, round(side * scale)) for side in image.size)
        corner = (_SIDE - width) // 2, row * _SIDE + (_SIDE - height) // 2
        sheet.paste(image.resize((width, height)), corner)
    jpeg = io.BytesIO()
    sheet.save(jpeg, "JPEG", quality=80)
    return jpeg.getvalue()
