"""Average precision, by pycocotools."""

import contextlib
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from thorflow.data.readers.annotations import Kind
from thorflow.data.samples import Samples, class_indices

_ANY_AREA = [0, math.inf]


class _Matching(COCOeval):
    """A difficult box excuses any number of detections, as a crowd does, but only by plain IoU."""

    def computeIoU(self, image: int, label: int) -> Any:
        truths = self._gts[image, label]
        for truth in truths:
            truth["iscrowd"] = truth["kind"] == Kind.CROWD
        overlaps = super().computeIoU(image, label)
        for truth in truths:
            truth["iscrowd"] = truth["kind"] != Kind.PLAIN
        return overlaps


@dataclass(frozen=True)
class Ranking:
    """One class's detections, the surest first. pycocotools can't count an image twice, and is too
    slow for a bootstrap."""

    images: np.ndarray
    right: np.ndarray
    """By IoU and detection, as `wrong` is. One that is ignored is neither."""
    wrong: np.ndarray
    truths: np.ndarray
    """The true boxes in each image."""
    recalls: np.ndarray

    def average_precision(self, weights: np.ndarray, ious: slice) -> float:
        """With each image counted so many times. NaN if they have no box."""
        if not (truths := weights @ self.truths):
            return math.nan
        counted = weights[self.images]
        hits = np.cumsum(self.right[ious] * counted, 1)
        precisions = hits / np.maximum(hits + np.cumsum(self.wrong[ious] * counted, 1), 1)
        best_later = np.maximum.accumulate(precisions[:, ::-1], 1)[:, ::-1]
        total = 0.0
        for found, best in zip(hits, best_later, strict=True):
            places = np.searchsorted(found / truths, self.recalls)
            total += best[places[places < len(best)]].sum()
        return total / (len(hits) * len(self.recalls))


class Scoring:
    """`found` has rows of box, score and class for each sample. Classes match by name."""

    def __init__(self, samples: Samples, found: np.ndarray, classes: Sequence[str]) -> None:
        assert samples.objects is not None
        self.classes = tuple(classes)
        self._images = len(samples)
        objects = samples.objects
        labels = class_indices(samples.classes, classes)[objects.labels]
        truths = [
            _entry(image, label, row) | {"kind": row[4], "iscrowd": row[4] != Kind.PLAIN}
            for image, label, row in zip(
                objects.owners().tolist(), labels.tolist(), objects.rows.tolist(), strict=True
            )
        ]
        images, places = np.nonzero(found[:, :, 4])
        detections = [
            _entry(image, int(row[5]), row) | {"score": row[4]}
            for image, row in zip(images.tolist(), found[images, places].tolist(), strict=True)
        ]
        with _quietly():
            self._matching = _Matching(self._as_coco(truths), self._as_coco(detections), "bbox")
            self._matching.params.areaRng = [_ANY_AREA]
            self._matching.params.maxDets = [found.shape[1]]
            self._matching.evaluate()
        self._matches = list(self._matching.evalImgs)

    def precisions(self, kept: np.ndarray | None = None) -> np.ndarray:
        """By IoU from 0.5 to 0.95, recall from 0 to 1, and class. NaN for a class with no box.

        `kept` is a mask over the images.
        """
        kept = np.ones(self._images, bool) if kept is None else kept
        pairs = zip(self._matches, np.tile(kept, len(self.classes)), strict=True)
        self._matching.evalImgs = [match if keeps else None for match, keeps in pairs]
        with _quietly():
            self._matching.accumulate()
        table = self._matching.eval["precision"][:, :, :, 0, 0]
        return np.where(table < 0, np.nan, table)

    def ranking(self, label: int) -> "Ranking":
        matches = [m for m in self._matches if m and m["category_id"] == label]
        truths = np.zeros(self._images)
        for match in matches:
            truths[match["image_id"]] = (match["gtIgnore"] == 0).sum()
        nothing = np.zeros((len(self._matching.params.iouThrs), 0))
        scores = np.array([score for match in matches for score in match["dtScores"]])
        images = np.array([match["image_id"] for match in matches for _ in match["dtScores"]], int)
        order = np.argsort(-scores, kind="stable")
        matched = np.hstack([nothing, *(match["dtMatches"] for match in matches)])[:, order] > 0
        counts = np.hstack([nothing, *(match["dtIgnore"] for match in matches)])[:, order] == 0
        recalls = self._matching.params.recThrs
        return Ranking(images[order], matched & counts, ~matched & counts, truths, recalls)

    def mistakes(self) -> Iterator[tuple[int, int, np.ndarray, np.ndarray, int]]:
        """At IoU 0.5, for each image and class: the scores of its right and of its wrong
        detections, and its true boxes' number."""
        for match in filter(None, self._matches):
            scores = np.array(match["dtScores"])
            counts = ~match["dtIgnore"][0].astype(bool)
            is_right = match["dtMatches"][0] > 0
            truths = int((match["gtIgnore"] == 0).sum())
            yield (
                match["image_id"],
                match["category_id"],
                scores[counts & is_right],
                scores[counts & ~is_right],
                truths,
            )

    def _as_coco(self, entries: list[dict[str, Any]]) -> COCO:
        coco = COCO()
        coco.dataset = {
            "images": [{"id": index} for index in range(self._images)],
            "categories": [{"id": index} for index in range(len(self.classes))],
            # From 1, since it takes an id of 0 for no match.
            "annotations": [entry | {"id": index} for index, entry in enumerate(entries, 1)],
        }
        coco.createIndex()
        return coco


def average_precision(precisions: np.ndarray) -> float:
    """Over the classes that have a box."""
    known = precisions[~np.isnan(precisions)]
    return float(known.mean()) if known.size else 0.0


def metrics_of(precisions: np.ndarray) -> dict[str, float]:
    return {"map": average_precision(precisions), "map50": average_precision(precisions[0])}


def _entry(image: int, label: int, row: list[float]) -> dict[str, Any]:
    width, height = row[2] - row[0], row[3] - row[1]
    return {
        "image_id": image,
        "category_id": label,
        "bbox": [*row[:2], width, height],
        "area": width * height,
    }


def _quietly() -> contextlib.AbstractContextManager[Any]:
    return contextlib.redirect_stdout(io.StringIO())
