"""From an annotation as it was written to sound boxes on the upright image."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from thorflow.data.images import turn_of
from thorflow.data.ledger import some
from thorflow.data.readers.annotations import Annotation, Box
from thorflow.data.sources.samples import class_name, loosely, printable, spelling_key
from thorflow.data.sources.source import Source
from thorflow.errors import InputError
from thorflow.records.preparation import Skipped

MOST_BOXES = 4000
"""In one image."""
_PARTS_OF_A_PIXEL = 8
"""Corners are rounded to these, so that formats with fewer digits give the same boxes."""
_SAME_SHAPE = 0.02
# For each turn that swaps width and height: whether x, and y, then count from the other end.
_FROM_THE_END = {
    Image.Transpose.TRANSPOSE: (False, False),
    Image.Transpose.ROTATE_270: (True, False),
    Image.Transpose.TRANSVERSE: (True, True),
    Image.Transpose.ROTATE_90: (False, True),
}


class BoxValidator:
    def __init__(self, source: Source, annotations: Sequence[Annotation]) -> None:
        self._source = source
        self.left_out: list[Skipped] = []
        self._spellings = self._commonest_spellings(annotations)

    def name_of(self, box: Box) -> str:
        return self._spellings[box.name]

    def boxes(self, annotation: Annotation, width: int, height: int) -> list[Box]:
        """In an order that does not depend on the file's."""
        if len(annotation.boxes) > MOST_BOXES:
            url = self._source.url(annotation.image)
            raise InputError(
                f"{url} has {len(annotation.boxes):,} boxes. The limit is {MOST_BOXES:,}."
            )
        corners = np.array([box.corners for box in annotation.boxes]).reshape(-1, 2, 2)
        corners = self._in_pixels(annotation, corners, np.array([width, height]))
        corners = np.round(corners * _PARTS_OF_A_PIXEL) / _PARTS_OF_A_PIXEL
        ordered = np.sort(corners, 1)
        inside = ordered.clip(0, [width, height]) + 0.0  # without a negative zero
        kept: dict[tuple[str, tuple[float, ...], int], Box] = {}
        for box, given, upright, cut in zip(
            annotation.boxes, corners, ordered, inside, strict=True
        ):
            sound = Box(self.name_of(box), tuple(cut.ravel().tolist()), box.where, box.kind)
            key = sound.name, sound.corners, sound.kind
            if fault := _fault(sound.name, upright, cut) or (
                "it repeats another" if key in kept else ""
            ):
                self.leave_out(box, fault)
                continue
            if (given != upright).any():
                self._notice(box.where, "its corners were reversed")
            if np.abs(upright - cut).max() > 1:
                self._notice(box.where, "it reached past the image")
            kept[key] = sound
        return [kept[key] for key in sorted(kept)]

    def leave_out(self, box: Box, reason: str) -> None:
        self.left_out.append(Skipped(path=printable(box.where), reason=f"box left out: {reason}"))

    def _in_pixels(
        self, annotation: Annotation, corners: np.ndarray, size: np.ndarray
    ) -> np.ndarray:
        if annotation.in_shares:
            return corners * size
        if annotation.size is None:
            fits_only_turned = (corners > size + 1).any() and not (corners > size[::-1] + 1).any()
            turned = self._turned(annotation, corners, size) if fits_only_turned else None
            return corners if turned is None else turned
        recorded = np.array(annotation.size)
        if (recorded == size).all():
            return corners
        if (recorded == size[::-1]).all() and (
            turned := self._turned(annotation, corners, size)
        ) is not None:
            return turned
        across, down = scale = size / recorded
        is_resized = math.isclose(across, down, rel_tol=_SAME_SHAPE)
        sizes = "it is {} × {}, but its annotation says {:g} × {:g}".format(*size, *recorded)
        outcome = "scaled to match" if is_resized else "taken as they are"
        self._notice(self._source.url(annotation.image), f"{sizes}. Its boxes are {outcome}")
        return corners * scale if is_resized else corners

    def _turned(
        self, annotation: Annotation, corners: np.ndarray, size: np.ndarray
    ) -> np.ndarray | None:
        """For boxes that were drawn by a tool that ignores the EXIF rotation."""
        turn = turn_of(self._source.read(annotation.image))
        if turn not in _FROM_THE_END:
            return None
        self._notice(
            self._source.url(annotation.image), "its boxes are turned with its EXIF rotation"
        )
        swapped = corners[:, :, ::-1]
        return np.where(_FROM_THE_END[turn], size - swapped[:, ::-1], swapped)

    def _notice(self, where: str, reason: str) -> None:
        self._source.ledger.mended.append(Skipped(path=printable(where), reason=reason))

    def _commonest_spellings(self, annotations: Sequence[Annotation]) -> dict[str, str]:
        counts = Counter(box.name for each in annotations for box in each.boxes)
        distinct = _told_apart({each.classes for each in annotations})
        alike = defaultdict(list)
        for name in sorted(counts, key=lambda name: (-counts[name], name)):
            alike[_key(name), _tidy(name) if _key(name) in distinct else ""].append(name)
        spellings = {name: _tidy(names[0]) for names in alike.values() for name in names}
        if merged := [f"{old} is {new}" for old, new in spellings.items() if _tidy(old) != new]:
            self._source.ledger.decide(f"Some classes are spelled in several ways: {some(merged)}.")
        return spellings


def _told_apart(lists: set[frozenset[str]]) -> set[str]:
    """The keys of names such as K and k, to which a list of classes gives an id each."""
    counts = (Counter(map(_key, set(map(_tidy, names)))) for names in lists)
    return {key for each in counts for key, count in each.items() if count > 1}


def _key(name: str) -> str:
    return loosely(spelling_key(_tidy(name)))


def _tidy(name: str) -> str:
    return class_name(" ".join(name.split()))


def _fault(name: str, ordered: np.ndarray, inside: np.ndarray) -> str:
    if np.isnan(ordered).any():
        return "it has no four numbers"
    if not name:
        return "it has no known class"
    if (ordered[0] == ordered[1]).any():
        return "it has no area"
    return "it lies outside the image" if (inside[0] == inside[1]).any() else ""
