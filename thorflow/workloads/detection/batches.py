"""A detector's batches. Their chance follows from the seed and an image's place in the run."""

from collections.abc import Generator

import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.data.loader import prefetch
from thorflow.data.order import DRAWS, SampleOrder
from thorflow.data.readers.annotations import Kind
from thorflow.models.faster_rcnn.design import DetectorShape
from thorflow.models.faster_rcnn.host import IGNORED, POSITIVE, UNUSED, anchor_targets
from thorflow.settings import DataSettings
from thorflow.workloads.detection.canvas import place
from thorflow.workloads.detection.dataset import ByImage, objects_of

Arrays = tuple[np.ndarray, ...]
_BOXES_MULTIPLE = 16
_IMAGES_FOR_THE_SHARE = 16


class Examples:
    def __init__(self, dataset: PreparedDataset, data: DataSettings, design: DetectorShape) -> None:
        self._split = dataset.split("train")
        self._data = data
        self._design = design
        objects = objects_of(dataset, "train")
        self._boxes = ByImage(objects)
        self._anchors = design.anchors()
        self.most_boxes = _BOXES_MULTIPLE * -(-int(objects.counts.max()) // _BOXES_MULTIPLE)

    def __len__(self) -> int:
        return len(self._split)

    def object_share(self) -> float:
        """Of the sampled anchors, about how many are positive. It is never 0 or 1."""
        positions = np.linspace(0, len(self) - 1, _IMAGES_FOR_THE_SHARE, dtype=int).tolist()
        labels = np.stack([self.example(position, np.zeros(DRAWS))[2] for position in positions])
        return float(((labels == POSITIVE).sum() + 1) / ((labels != UNUSED).sum() + 2))

    def batches(
        self, order: SampleOrder, steps: range, rank: int, ranks: int, micro_batches: int
    ) -> Generator[Arrays, None, None]:
        def make(call: int) -> Arrays:
            step, part = divmod(call, micro_batches)
            indices, draws = order.take(step, rank * micro_batches + part, ranks * micro_batches)
            examples = map(self.example, indices.tolist(), draws)
            return tuple(map(np.stack, zip(*examples, strict=True)))

        return prefetch(make, range(steps.start * micro_batches, steps.stop * micro_batches))

    def example(self, position: int, draws: np.ndarray) -> Arrays:
        """As `Losses` takes them."""
        allowed = self._data.augmentation
        flips = allowed.flip and draws[0] < 0.5, allowed.vertical_flip and draws[1] < 0.5
        placed = place(
            self._split.image(position),
            self._design,
            self._data.preprocessing,
            flips,
            coarsely=True,
        )
        classes, rows = self._boxes[position]
        corners = rows[:, :4].reshape(-1, 2, 2)
        corners = np.where(flips, (placed.width, placed.height) - corners[:, ::-1], corners)
        boxes = (corners.reshape(-1, 4) * placed.scale).astype(np.float32)
        is_plain = rows[:, 4] == Kind.PLAIN
        random = np.random.default_rng(draws[2:4].view(np.uint64).tolist())
        targets = anchor_targets(self._anchors, boxes[is_plain], boxes[~is_plain], random)
        truths = np.tile(np.array([0, 0, 1, 1], np.float32), (self.most_boxes, 1))
        labels = np.zeros(self.most_boxes, np.int32)
        truths[: len(boxes)] = boxes
        labels[: len(boxes)] = np.where(is_plain, classes + 1, IGNORED)
        candidates = self._design.kept() + self.most_boxes
        luck = (random.permutation(candidates) + 1) / (candidates + 1)
        return placed.canvas, *targets, truths, labels, luck.astype(np.float32)
