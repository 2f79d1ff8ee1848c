"""RoIAlign (He et al., 2017) over the pyramid, with pixels' centres at halves."""

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from thorflow.layers.standard import Layers
from thorflow.models.faster_rcnn.design import (
    LEVEL_BOUNDS,
    POOLED,
    REGION_LEVELS,
    SAMPLES_IN_A_BIN,
    STRIDES,
    DetectorShape,
)

_POINTS = POOLED * SAMPLES_IN_A_BIN
_TAPS = 2 * SAMPLES_IN_A_BIN
"""Pixels that a bin reads along one axis."""


class RoiAlign(nn.Cell):
    """All levels are one table with a row for each pixel, and a bin is a weighted sum of 16 rows.
    So shapes don't depend on which level a region falls to."""

    def __init__(self, design: DetectorShape, layers: Layers) -> None:
        super().__init__()
        grids = np.array(design.grids()[:REGION_LEVELS])
        pixels = grids.prod(1)
        self.pixels = int(pixels.sum())
        columns = STRIDES[:REGION_LEVELS], *grids.T, np.cumsum(pixels) - pixels
        self.levels = Tensor(np.stack(columns, 1).astype(np.float32))
        self.least_areas = Tensor(np.square(LEVEL_BOUNDS, dtype=np.float32))
        self.points = Tensor((np.arange(_POINTS, dtype=np.float32) + 0.5) / _POINTS)
        # Spreads (bin, tap) of one axis over (bin down, bin across, tap down, tap across).
        down, across, tap_down, tap_across = np.indices((POOLED, POOLED, _TAPS, _TAPS)).reshape(
            4, -1
        )
        self.of_rows = Tensor((down * _TAPS + tap_down).astype(np.int32))
        self.of_columns = Tensor((across * _TAPS + tap_across).astype(np.int32))
        self.mix = layers.mix_rows()

    def construct(self, features: Tensor, boxes: Tensor) -> Tensor:
        """From (images, pixels, channels) and (images, regions, 4) to a row for each region."""
        images = boxes.shape[0]
        regions = boxes.shape[1]
        left, top, right, bottom = ops.split(boxes.reshape(-1, 4), 1, 1)
        level = ((right - left) * (bottom - top) >= self.least_areas).to(ms.float32).sum(1)
        stride, height, width, first = ops.split(
            ops.gather(self.levels, level.to(ms.int32), 0), 1, 1
        )
        rows, row_weights = self._taps(top / stride, bottom / stride, height)
        columns, column_weights = self._taps(left / stride, right / stride, width)
        starts = (rows * width + first).to(ms.int32) + _firsts(images, regions, self.pixels)
        indices = ops.gather(starts, self.of_rows, 1) + ops.gather(
            columns.to(ms.int32), self.of_columns, 1
        )
        weights = ops.gather(row_weights, self.of_rows, 1) * ops.gather(
            column_weights, self.of_columns, 1
        )
        table = features.reshape(-1, features.shape[2])
        bins = self.mix(table, indices.reshape(-1, _TAPS**2), weights.reshape(-1, _TAPS**2))
        return bins.reshape(images * regions, -1)

    def _taps(self, start: Tensor, end: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        """Along one axis: the two pixels around each point, and their weights."""
        places = ops.minimum(ops.relu(start + (end - start) * self.points - 0.5), size - 1)
        before = ops.floor(places)
        share = places - before
        pixels = ops.stack([before, ops.minimum(before + 1, size - 1)], 2)
        weights = ops.stack([1 - share, share], 2) / SAMPLES_IN_A_BIN
        return pixels.reshape(-1, 2 * _POINTS), weights.reshape(-1, 2 * _POINTS)


@ops.constexpr
def _firsts(images: int, regions: int, pixels: int) -> Tensor:
    return Tensor(np.repeat(pixels * np.arange(images, dtype=np.int32), regions)[:, None])
