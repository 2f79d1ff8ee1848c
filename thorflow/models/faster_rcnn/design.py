"""A detector's dimensions and constants. A box is (left, top, right, bottom), in pixels."""

import math

import numpy as np

from thorflow.records.record import Record

STRIDES = (8, 16, 32, 64)
"""Of the pyramid's levels. The last only proposes."""
REGION_LEVELS = 3
CANVAS_MULTIPLE = 32
POOLED = 7
SAMPLES_IN_A_BIN = 2
LEVEL_BOUNDS = (224, 448)
"""A region whose area has a smaller root than one of these is pooled from that level."""
HEAD_WEIGHTS = (10.0, 10.0, 5.0, 5.0)
MOST_LOG_GROWTH = math.log(1000 / 16)
PROPOSAL_OVERLAP = 0.7
DETECTION_OVERLAP = 0.5
CANDIDATES_FOR_A_PROPOSAL = 4


class DetectorShape(Record):
    """It is a model's `signature`."""

    height: int
    width: int
    """Of the canvas. An image is scaled to fit it, and lies at its top left."""
    anchor_sizes: tuple[float, ...]
    anchor_ratios: tuple[float, ...]
    channels: int
    hidden: int
    proposals: int
    least_score: float
    most_detections: int

    def grids(self) -> list[tuple[int, int]]:
        return [(math.ceil(self.height / s), math.ceil(self.width / s)) for s in STRIDES]

    def anchors(self) -> np.ndarray:
        """By level, row, column and ratio."""
        stretch = np.sqrt(self.anchor_ratios)
        levels = []
        for stride, size, grid in zip(STRIDES, self.anchor_sizes, self.grids(), strict=True):
            rows, columns = (np.indices(grid).reshape(2, -1, 1) + 0.5) * stride
            across, down = size / stretch / 2, size * stretch / 2
            corners = columns - across, rows - down, columns + across, rows + down
            levels.append(np.stack(corners, -1).reshape(-1, 4))
        return np.concatenate(levels).astype(np.float32)

    def candidates(self) -> int:
        """The best anchors, which go into non-maximum suppression."""
        return min(CANDIDATES_FOR_A_PROPOSAL * self.proposals, len(self.anchors()))

    def kept(self) -> int:
        return min(self.proposals, self.candidates())

    def scale_for(self, height: float, width: float) -> float:
        return min(self.height / height, self.width / width)
