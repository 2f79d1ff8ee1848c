"""Fits the canvas, the anchors, the number of detections and the length of a run to the data."""

import math

import numpy as np

from thorflow.cluster.devices import choose_device
from thorflow.cluster.plan import ClusterPlan
from thorflow.data.dataset import PreparedDataset
from thorflow.errors import InputError
from thorflow.models.faster_rcnn.design import (
    CANDIDATES_FOR_A_PROPOSAL,
    CANVAS_MULTIPLE,
    STRIDES,
    DetectorShape,
)
from thorflow.settings import Settings
from thorflow.workloads.detection.dataset import image_shapes, is_plain, objects_of
from thorflow.workloads.planner import Planner

_LEAST_SIZE = 384
_MOST_SIZE = 1024
_SMALL_SHARE = 10
"""The percentile of the boxes that counts as small, and from the other end as large."""
_CLEAR_SIDE = 20
"""Of a box that the finest level sees well, in input pixels."""
_FAINT_SIDE = 8
_LEAST_STEPS = 240
_LEAST_EPOCHS = 3
_MOST_DETECTIONS = 4000
_ROOM = 1.25
"""For a few false detections, and for tomorrow's fuller image."""
_PROPOSALS_FOR_A_DETECTION = 3
_MOST_PROPOSALS_ON_ASCEND = 2864 // CANDIDATES_FOR_A_PROPOSAL
"""That MindSpore's non-maximum suppression takes there."""


def design_for(settings: Settings, dataset: PreparedDataset) -> DetectorShape:
    chosen = settings.model.detector
    size = settings.data.preprocessing.size
    shapes = image_shapes(dataset, "train")
    # An odd image is shrunk further, so that it does not make the canvas larger for all.
    extents = np.percentile(shapes / shapes.max(1, keepdims=True), 100 - _SMALL_SHARE, axis=0)
    height, width = (
        CANVAS_MULTIPLE * math.ceil(size * each / CANVAS_MULTIPLE - 1e-6)
        for each in extents / extents.max()
    )
    sides = _box_shapes(dataset) * size
    return DetectorShape(
        height=height,
        width=width,
        anchor_sizes=chosen.anchor_sizes or _anchor_sizes(np.sqrt(sides.prod(1))),
        anchor_ratios=chosen.anchor_ratios or _anchor_ratios(sides[:, 1] / sides[:, 0]),
        **chosen.model_dump(
            include={"channels", "hidden", "proposals", "least_score", "most_detections"}
        ),
    )


class DetectorPlanner(Planner):
    automatic = ("model.detector.most_detections", "model.detector.proposals")

    def input_size(self, settings: Settings, dataset: PreparedDataset, usual: int) -> int:
        """The least at which small boxes are clear, but no more than twice the photos' own."""
        clear = _CLEAR_SIDE / _small_side(dataset)
        wanted = min(clear, 2 * np.median(image_shapes(dataset, "train").max(1)))
        return int(
            np.clip(
                2 * CANVAS_MULTIPLE * round(wanted / CANVAS_MULTIPLE / 2), _LEAST_SIZE, _MOST_SIZE
            )
        )

    def own_choices(
        self, settings: Settings, dataset: PreparedDataset, plan: ClusterPlan
    ) -> dict[str, float]:
        samples = dataset.record.splits["train"].samples
        unit = math.lcm(*(count * plan.ranks_each for count in plan.node_counts))
        batch = settings.train.batch_size
        if "train.batch_size" in settings.automatic:
            batch = unit * max(1, min(math.ceil(4 / unit), samples // unit))
        detections = min(100 * math.ceil(_ROOM * _most_boxes(dataset) / 100), _MOST_DETECTIONS)
        proposals = min(_PROPOSALS_FOR_A_DETECTION * detections, _MOST_DETECTIONS)
        if plan.device == "Ascend":
            proposals = min(proposals, _MOST_PROPOSALS_ON_ASCEND)
        choices: dict[str, float] = {
            "model.detector.most_detections": detections,
            "model.detector.proposals": proposals,
            "train.batch_size": batch,
        }
        if stages := settings.model.detector.stage_epochs:
            choices["train.epochs"] = sum(stages)
        return choices

    def steps(self, samples: int, batch_size: float) -> int:
        return max(_LEAST_STEPS, _LEAST_EPOCHS * int(samples / batch_size))

    def describe_input(self, settings: Settings) -> str:
        return f" in Faster R-CNN at {settings.data.preprocessing.size} px"

    def check(self, settings: Settings, dataset: PreparedDataset) -> list[str]:
        warnings = []
        if (small := _small_side(dataset) * settings.data.preprocessing.size) < _FAINT_SIDE:
            warnings.append(
                f"A tenth of the boxes are under {small:.1f} px wide at this size, and may never "
                "be found. Raise data.preprocessing.size, or cut the photos into tiles."
            )
        fullest = _most_boxes(dataset)
        proposals = settings.model.detector.proposals
        if (
            proposals > _MOST_PROPOSALS_ON_ASCEND
            and choose_device(settings.cluster.device) == "Ascend"
        ):
            raise InputError(
                f"model.detector.proposals is {proposals:,}, but Ascend's suppression takes at "
                f"most {_MOST_PROPOSALS_ON_ASCEND}. For fuller images, cut them into tiles."
            )
        for key in ("most_detections", "proposals"):
            if fullest > (most := getattr(settings.model.detector, key)):
                warnings.append(
                    f"An image has {fullest:,} boxes, but model.detector.{key} is {most:,}, so "
                    "no more are found in one."
                )
        if not settings.train.start_from:
            warnings.append("A detector learns little from new weights. Set train.start_from.")
        return warnings


def _most_boxes(dataset: PreparedDataset) -> int:
    """In one image of either split, since the limit holds for both."""
    return max(int(objects_of(dataset, split).counts.max()) for split in ("train", "val"))


def _box_shapes(dataset: PreparedDataset) -> np.ndarray:
    """Each one's width and height, as shares of its image's longer side."""
    objects = objects_of(dataset, "train")
    longer = image_shapes(dataset, "train").max(1)[objects.owners(), None]
    return ((objects.rows[:, 2:4] - objects.rows[:, :2]) / longer)[is_plain(objects)]


def _small_side(dataset: PreparedDataset) -> float:
    return float(np.percentile(np.sqrt(_box_shapes(dataset).prod(1)), _SMALL_SHARE))


def _anchor_sizes(sides: np.ndarray) -> tuple[float, ...]:
    """From the small boxes to the large ones, within what each level's stride suits."""
    small, large = np.percentile(sides, [_SMALL_SHARE, 100 - _SMALL_SHARE / 2])
    strides = np.array(STRIDES)
    sizes = np.geomspace(small, large, len(strides)).clip(1.5 * strides, 6 * strides)
    return tuple(_steadied(sizes).round().tolist())


def _anchor_ratios(ratios: np.ndarray) -> tuple[float, ...]:
    wide, usual, tall = _steadied(np.percentile(ratios, [_SMALL_SHARE, 50, 100 - _SMALL_SHARE]))
    return tuple(
        np.round([min(wide, usual / 2), usual, max(tall, usual * 2)], 2).clip(0.1, 10).tolist()
    )


def _steadied(values: np.ndarray) -> np.ndarray:
    """In thirds of an octave, so that a night's new photos seldom move an anchor."""
    return 2 ** (np.round(3 * np.log2(values)) / 3)
