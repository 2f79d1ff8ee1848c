"""Faster R-CNN's arithmetic from the papers, in float64, a box and a pixel at a time."""

import math

import numpy as np


def random_boxes(random, count, width, height):
    centres = random.uniform(0, 1, (count, 2)) * (width, height)
    radii = np.exp(random.uniform(np.log(3), np.log(width), (count, 1))) * random.uniform(
        0.3, 0.6, (count, 2)
    )
    return (
        np.hstack([centres - radii, centres + radii])
        .clip(0, [width, height] * 2)
        .astype(np.float32)
    )


def iou(a, b):
    across = max(0.0, min(a[2], b[2]) - max(a[0], b[0]))
    down = max(0.0, min(a[3], b[3]) - max(a[1], b[1]))
    return across * down / (area(a) + area(b) - across * down)


def area(box):
    return (box[2] - box[0]) * (box[3] - box[1])


def centred(box):
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]


def encode(box, anchor):
    (x, y, w, h), (xa, ya, wa, ha) = centred(box), centred(anchor)
    return (x - xa) / wa, (y - ya) / ha, math.log(w / wa), math.log(h / ha)


def anchor_labels(anchors, boxes):
    """1, 0 or −1 for each, and its best box."""
    table = np.array([[iou(a, b) for b in boxes] for a in anchors], np.float32)
    labels = []
    for row in table:
        is_best = any(row[b] == table[:, b].max() > 0 for b in range(len(boxes)))
        labels.append(1 if is_best or row.max() >= 0.7 else 0 if row.max() < 0.3 else -1)
    return np.array(labels), table.argmax(1)


def suppress(boxes, scores, threshold):
    kept = []
    for index in sorted(range(len(boxes)), key=lambda index: -scores[index]):
        if all(iou(boxes[index], boxes[other]) <= threshold for other in kept):
            kept.append(index)
    return kept


def smooth_l1(errors, beta=1 / 9):
    return sum(e * e / (2 * beta) if abs(e) < beta else abs(e) - beta / 2 for e in errors)


def anchor_losses(outputs, labels, deltas):
    objectness = box = 0
    for output, label, delta in zip(outputs, labels, deltas, strict=True):
        chance = 1 / (1 + math.exp(-output[0]))
        objectness -= {1: math.log(chance), 0: math.log(1 - chance), -1: 0}[label]
        box += smooth_l1(output[1:] - delta) if label == 1 else 0
    return np.array([objectness, box]) / (labels >= 0).sum()


def region_losses(logits, deltas, labels, targets):
    entropy = box = 0
    for own, delta, label, target in zip(logits, deltas, labels, targets, strict=True):
        entropy -= math.log(math.exp(own[label]) / np.exp(own).sum()) if label >= 0 else 0
        box += smooth_l1(delta - target) if label > 0 else 0
    return np.array([entropy, box]) / (labels >= 0).sum()


def roi_align_terms(box, grids):
    """Each (bin's row, bin's column, level, y, x, weight)."""
    level = min(5, max(3, math.floor(4 + math.log2(math.sqrt(area(box)) / 224))))
    (height, width), (x1, y1, x2, y2) = grids[level - 3], np.float64(box) / 2**level - 0.5
    for row, column, down, across in np.ndindex(7, 7, 2, 2):
        y = min(max(y1 + (y2 - y1) / 7 * (row + (down + 0.5) / 2), 0), height - 1)
        x = min(max(x1 + (x2 - x1) / 7 * (column + (across + 0.5) / 2), 0), width - 1)
        for near_y in {math.floor(y), math.ceil(y)}:
            for near_x in {math.floor(x), math.ceil(x)}:
                weight = (1 - abs(y - near_y)) * (1 - abs(x - near_x)) / 4
                yield row, column, level - 3, near_y, near_x, weight
