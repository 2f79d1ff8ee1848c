"""Whether two images show the same photo, by their fine detail once they are aligned."""

from typing import NamedTuple

import cv2
import numpy as np

from thorflow.data.copies.alignment import aligned, resized, without_motion
from thorflow.data.copies.fingerprints import MIRRORS

SIDE = 256
"""Larger images are compared at this size."""
_SMALL = 64
_CELLS, _LEAST_CELL = 20, 4
"""An image is judged in up to 20 by 20 cells, of at least 4 pixels a side."""
_LEAST_PATCHES = 8

# These are in levels of 255.
_NOISE = 1.5
_FLAW = 6.0
_FAINT_FLAW = 4.0
_SAME_COLOUR = 1.5

_AGREEING = 0.7
"""The least correlation in a cell that agrees."""
_STANDS_OUT = 6
_LEAST_AGREEING_SHARE = 0.8
_STILL_SHARE = (0.5, 0.95)
"""Of a scene in which something has moved. What changes less of it may be a defect."""
_TEXTURED_CELLS = {"tiny": 5, "copy": 20, "frame": 50}
_LEAST_SHADED_SHARE = 0.75


class _Likeness(NamedTuple):
    agreeing_share: float
    """Of the cells that have any detail."""
    has_flaw: bool
    """A crack or a spot that only one of them has."""
    has_faint_flaw: bool
    """A cell that differs far more than the others do."""
    textured_cells: int

    @property
    def agrees(self) -> bool:
        return self.agreeing_share >= _LEAST_AGREEING_SHARE and not self.has_flaw


def is_same_photo(first: np.ndarray, second: np.ndarray, mirror: int) -> bool:
    """Both are RGB. `mirror` is the index in `MIRRORS` of what to do to the second."""
    down, along = MIRRORS[mirror]
    second = np.ascontiguousarray(second[::down, ::along])
    shape = np.minimum(np.minimum(first.shape[:2], second.shape[:2]), SIDE)
    first = resized(first, shape)
    second = resized(second, shape)
    if np.array_equal(first, second):
        return True
    one, other = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY).astype("f4") for each in (first, second))
    # A plain shape has no detail that could tell a copy from a look-alike, so its colours must.
    patches = np.clip(shape // _LEAST_CELL, np.minimum(shape, _LEAST_PATCHES), _CELLS)
    difference = resized(first.astype("f4") - second, patches)
    has_same_colours = bool(np.abs(difference).max() <= _SAME_COLOUR)
    is_tiny = min(shape) < _SMALL
    is_drawing = is_tiny and _is_drawing(one)
    if is_drawing and not has_same_colours:
        return False
    other, overlap = aligned(one, other)
    likeness = _likeness(one, other, overlap)
    if is_drawing or likeness.textured_cells < _TEXTURED_CELLS["tiny" if is_tiny else "copy"]:
        return likeness.agrees and has_same_colours
    if likeness.agrees and not likeness.has_faint_flaw:
        return True
    may_be_next_frame = (
        _STILL_SHARE[0] <= likeness.agreeing_share <= _STILL_SHARE[1]
        and likeness.textured_cells >= _TEXTURED_CELLS["frame"]
        and not is_tiny
    )
    return may_be_next_frame and _likeness(one, without_motion(one, other), overlap).agrees


def _is_drawing(grey: np.ndarray) -> bool:
    """A tiny photo has few cells too, but unlike a drawn or written shape it has no flat ground."""
    is_shaded = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((2, 2))) > 0
    return bool(min(grey.shape) < 3 * _LEAST_CELL or is_shaded.mean() < _LEAST_SHADED_SHARE)


def _likeness(one: np.ndarray, other: np.ndarray, overlap: np.ndarray) -> _Likeness:
    # Near an edge, the blurs reach for pixels that only one of them has.
    margin = np.ones((9, 9) if min(one.shape) >= _SMALL else (3, 3))
    inside = cv2.erode(overlap.astype("f4"), margin, borderValue=(0,))
    one = _detail(one) * inside
    other = _detail(other) * inside
    ours, theirs, shared = map(_cell_means, (one * one, other * other, one * other))
    weaker = np.minimum(ours, theirs)
    stronger = np.maximum(ours, theirs)
    has_detail = stronger > _NOISE**2
    agreeing = has_detail & (shared > _AGREEING * np.sqrt(ours * theirs))
    # Recolouring may take most of a cell's contrast, but leaves its pattern.
    gain = np.clip(shared / np.maximum(weaker, 1e-6), 0, 3)
    unexplained = stronger - 2 * gain * shared + gain**2 * weaker
    ranked = np.sort(unexplained[has_detail])
    usual = ranked[round(0.9 * (len(ranked) - 1))] if len(ranked) else 0
    return _Likeness(
        agreeing_share=float(agreeing.sum() / has_detail.sum()) if has_detail.any() else 1,
        has_flaw=bool(((unexplained > _FLAW**2) & (unexplained > stronger / 2)).any()),
        has_faint_flaw=bool(unexplained.max() > max(_FAINT_FLAW**2, _STANDS_OUT**2 * usual)),
        textured_cells=int((agreeing & _is_textured(one)).sum()),
    )


def _detail(grey: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(grey, (0, 0), 0.9) - cv2.GaussianBlur(grey, (0, 0), 2.5)


def _is_textured(detail: np.ndarray) -> np.ndarray:
    """Cells that vary in both directions. A plain edge varies in one."""
    down = cv2.Sobel(detail, -1, 0, 1, ksize=1)
    along = cv2.Sobel(detail, -1, 1, 0, ksize=1)
    yy, xx, xy = map(_cell_means, (down * down, along * along, down * along))
    return yy * xx - xy**2 > 0.1 * (yy + xx) ** 2


def _cell_means(image: np.ndarray) -> np.ndarray:
    return resized(image, np.clip(np.array(image.shape[:2]) // _LEAST_CELL, 1, _CELLS))
