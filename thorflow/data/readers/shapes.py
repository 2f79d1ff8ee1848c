"""The upright box around each kind of shape that annotation tools draw."""

import math
from collections.abc import Iterable, Sequence

from thorflow.data.readers.annotations import Box, number
from thorflow.data.sources.file_index import FileIndex

Corners = tuple[float, ...]
NO_BOX: Corners = (math.nan,) * 4


def around(points: Iterable[Sequence[object]]) -> Corners:
    pairs = [(number(x), number(y)) for x, y in points]
    if not pairs or any(math.isnan(x + y) for x, y in pairs):
        return NO_BOX
    across, down = zip(*pairs, strict=True)
    return min(across), min(down), max(across), max(down)


def from_corner(x: float, y: float, width: float, height: float) -> Corners:
    return x, y, x + width, y + height


def from_centre(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def turned(box: Corners, degrees: object, about: tuple[float, float] | None = None) -> Corners:
    """Clockwise, and by default about its centre. The corners must be in pixels."""
    if not (angle := _radians(degrees)):
        return box
    left, top, right, bottom = box
    x, y = about or ((left + right) / 2, (top + bottom) / 2)
    cos = math.cos(angle)
    sin = math.sin(angle)
    offsets = [(across - x, down - y) for across in (left, right) for down in (top, bottom)]
    return around((x + dx * cos - dy * sin, y + dx * sin + dy * cos) for dx, dy in offsets)


def ellipse(x: float, y: float, across: float, down: float, degrees: object = None) -> Corners:
    """From its centre and its two radii."""
    angle = _radians(degrees)
    width = 2 * math.hypot(across * math.cos(angle), down * math.sin(angle))
    height = 2 * math.hypot(across * math.sin(angle), down * math.cos(angle))
    return from_centre(x, y, width, height)


def with_area(
    tree: FileIndex, shapes: Iterable[tuple[str, Box | None]], where: str
) -> list[Box] | None:
    """From each shape's kind and box. Points and lines have none, and are counted. None if all
    are such, as the image is then no background."""
    boxes = []
    has_others = False
    for kind, box in shapes:
        if box is None:
            has_others = True
            tree.source.ledger.count(f"{kind} shape", where, "it has no area, so it gives no box")
        else:
            boxes.append(box)
            if kind not in ("box", "rect", "rectangle"):
                tree.source.ledger.decide(f"Each {kind} gives the upright box around it.")
    return None if has_others and not boxes else boxes


def _radians(degrees: object) -> float:
    return math.radians(number(degrees or 0))
