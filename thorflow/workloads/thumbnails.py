"""Small pictures for a report's galleries."""

import io

from PIL import Image

_SIDE = 160


def small_jpeg(image: Image.Image) -> bytes:
    # Not ImageOps.pad, which fails where the shorter side would round to no pixels.
    scale = _SIDE / max(image.size)
    width, height = (max(1, round(side * scale)) for side in image.size)
    square = Image.new("RGB", (_SIDE, _SIDE), "#f1f5f9")
    jpeg = io.BytesIO()
    square.paste(image.resize((width, height)), ((_SIDE - width) // 2, (_SIDE - height) // 2))
    square.save(jpeg, "JPEG", quality=80)
    return jpeg.getvalue()
