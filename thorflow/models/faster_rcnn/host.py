"""What runs in NumPy beside the graph: the anchors' targets before it, and detections after it."""

from typing import NamedTuple

import numpy as np

from thorflow.models.faster_rcnn.design import DETECTION_OVERLAP, DetectorShape

SAMPLED_ANCHORS = 256
POSITIVE = 1
NEGATIVE = 0
UNUSED = -1
PADDING, IGNORED = 0, -1
"""A true box's label is one of these, or its class's index plus 1."""
_POSITIVE_FROM = 0.7
_NEGATIVE_BELOW = 0.3
_MOSTLY_INSIDE = 0.5
_BOXES_AT_ONCE = 64


class AnchorTargets(NamedTuple):
    indices: np.ndarray
    labels: np.ndarray
    deltas: np.ndarray


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def intersections(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    across, down = (
        np.minimum(boxes[:, axis + 2, None], others[:, axis + 2])
        - np.maximum(boxes[:, axis, None], others[:, axis])
        for axis in (0, 1)
    )
    return across.clip(0) * down.clip(0)


def overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union, with a row for each of `boxes`."""
    shared = intersections(boxes, others)
    return shared / np.maximum(areas(boxes)[:, None] + areas(others) - shared, 1e-9)


def encode(boxes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    sizes = anchors[:, 2:] - anchors[:, :2]
    shifts = (boxes[:, :2] + boxes[:, 2:] - anchors[:, :2] - anchors[:, 2:]) / (2 * sizes)
    return np.hstack([shifts, np.log((boxes[:, 2:] - boxes[:, :2]) / sizes)])


def match_anchors(
    anchors: np.ndarray, boxes: np.ndarray, ignored: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each anchor's label and its best box. One that lies in an ignored box is no background."""
    best = np.zeros(len(anchors), np.float32)
    matches = np.zeros(len(anchors), int)
    is_a_box_s_best = np.zeros(len(anchors), bool)
    for first in range(0, len(boxes), _BOXES_AT_ONCE):
        iou = overlaps(boxes[first : first + _BOXES_AT_ONCE], anchors)
        is_a_box_s_best |= ((iou == iou.max(1, keepdims=True)) & (iou > 0)).any(0)
        is_better = iou.max(0) > best
        matches[is_better] = first + iou[:, is_better].argmax(0)
        best = np.maximum(best, iou.max(0))
    labels = np.where(best < _NEGATIVE_BELOW, NEGATIVE, UNUSED)
    if len(ignored):
        labels[intersections(ignored, anchors).max(0) > _MOSTLY_INSIDE * areas(anchors)] = UNUSED
    labels[(best >= _POSITIVE_FROM) | is_a_box_s_best] = POSITIVE
    return labels, matches


def anchor_targets(
    anchors: np.ndarray, boxes: np.ndarray, ignored: np.ndarray, random: np.random.Generator
) -> AnchorTargets:
    """A sample of the anchors, at most half of it positive, and padded with UNUSED."""
    labels, matches = match_anchors(anchors, boxes, ignored)
    positives = random.permutation(np.flatnonzero(labels == POSITIVE))[: SAMPLED_ANCHORS // 2]
    negatives = random.permutation(np.flatnonzero(labels == NEGATIVE))
    chosen = np.concatenate([positives, negatives])[:SAMPLED_ANCHORS]
    targets = AnchorTargets(
        np.zeros(SAMPLED_ANCHORS, np.int32),
        np.full(SAMPLED_ANCHORS, UNUSED, np.int32),
        np.zeros((SAMPLED_ANCHORS, 4), np.float32),
    )
    targets.indices[: len(chosen)] = chosen
    targets.labels[: len(chosen)] = labels[chosen]
    targets.deltas[: len(positives)] = encode(boxes[matches[positives]], anchors[positives])
    return targets


def detections(regions: np.ndarray, design: DetectorShape) -> np.ndarray:
    """From each region's box and scores to rows of box, score and class. The best come first, and
    rows of zeros fill them up to `most_detections`."""
    boxes = regions[:, :4]
    scores = regions[:, 4:]
    found = np.zeros((design.most_detections, 6), np.float32)
    too_close = overlaps(boxes, boxes) > DETECTION_OVERLAP
    is_open = (scores >= design.least_score) & (scores > 0)
    places, labels = np.nonzero(is_open)
    count = 0
    for index in np.argsort(-scores[places, labels], kind="stable"):
        place = places[index]
        label = labels[index]
        if is_open[place, label]:
            is_open[too_close[place], label] = False
            found[count] = *boxes[place], scores[place, label], label
            count += 1
            if count == len(found):
                break
    return found
