"""Boxes and captions on a picture."""

import io
from collections.abc import Iterable
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

SURE = 0.5
"""The least score of a detection that is drawn or counted."""
COLOURS = (
    "#2563eb", "#dc2626", "#16a34a", "#d97706", "#9333ea", "#0891b2", "#db2777", "#65a30d",
    "#78350f", "#475569",
)  # fmt: skip


class Mark(NamedTuple):
    corners: Iterable[float]
    colour: str
    text: str = ""


def colour_of(label: int) -> str:
    return COLOURS[label % len(COLOURS)]


def drawn(image: Image.Image, marks: Iterable[Mark], longer_side: int) -> bytes:
    """As a JPEG file. The corners are in the image's own pixels."""
    scale = longer_side / max(image.size)
    width, height = (max(1, round(side * scale)) for side in image.size)
    picture = image.resize((width, height))
    pen = ImageDraw.Draw(picture)
    font = ImageFont.load_default(max(10, longer_side // 64))
    for mark in marks:
        left, top, right, bottom = (scale * corner for corner in mark.corners)
        pen.rectangle((left, top, right, bottom), outline=mark.colour, width=2)
        if text := " ".join(mark.text.split()):
            _, _, across, down = pen.textbbox((0, 0), text, font)
            x, y = max(0, min(left, width - across - 2)), max(0, top - down - 1)
            pen.rectangle((x, y, x + across + 2, y + down + 1), mark.colour)
            pen.text((x + 1, y), text, "white", font)
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=85)
    return file.getvalue()
