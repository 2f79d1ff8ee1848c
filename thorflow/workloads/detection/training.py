"""From settings and prepared boxes to a training step and its batches."""

from typing import Any, cast

from thorflow.data.dataset import PreparedDataset
from thorflow.data.order import SampleOrder
from thorflow.layers.tuned import TunedLayers
from thorflow.models.faster_rcnn.design import DetectorShape
from thorflow.models.faster_rcnn.losses import Losses, Named
from thorflow.models.faster_rcnn.network import NEW_PARTS, FasterRcnn, Trunk, initialize
from thorflow.optim.schedules import RunLength
from thorflow.parallel.collectives import world
from thorflow.records.model import ModelRef, ModelSpec
from thorflow.settings import Settings
from thorflow.training.assemble import assemble_step, count_micro_batches
from thorflow.training.feeding import Batches
from thorflow.training.objective import Objective
from thorflow.training.step import TrainStep
from thorflow.workloads.detection.batches import Examples
from thorflow.workloads.detection.networks import training_layers
from thorflow.workloads.detection.planner import design_for
from thorflow.workloads.detection.stages import StagedStep

BATCH_TENSORS = 7


def build_step(
    settings: Settings, design: DetectorShape, classes: int, length: RunLength, object_share: float
) -> TrainStep:
    layers = training_layers(settings)
    name = settings.model.name
    frozen = settings.train.frozen_stages
    chosen = settings.model.detector
    detector = FasterRcnn(name, design, classes, layers, frozen)
    initialize(detector, settings.seed, object_share)
    # Batch norm is frozen, so its statistics need no exchange.
    unshared = settings.train.model_copy(update={"share_statistics": False})

    def make_step(network: Losses, length: RunLength, **stage: Any) -> TrainStep:
        return assemble_step(
            settings.model_copy(update={"train": unshared}),
            network,
            Named(),
            length,
            isinstance(layers, TunedLayers),
            micro_batches=count_micro_batches(settings),
            network_inputs=BATCH_TENSORS,
            **stage,
        )

    if not chosen.stage_epochs:
        return make_step(Losses(detector, chosen.regions), length)
    spare = Trunk(name, design, layers, frozen)
    return cast(TrainStep, StagedStep(detector, spare, chosen, length, make_step))


class Boxes(Objective):
    head = ("head.classes.weight", "head.classes.bias")

    def __init__(self, settings: Settings, dataset: PreparedDataset) -> None:
        self._settings = settings
        self._design = design_for(settings, dataset)
        preprocessing = dataset.preprocessing(settings.data.preprocessing)
        data = settings.data.model_copy(update={"preprocessing": preprocessing})
        self._examples = Examples(dataset, data, self._design)
        self.samples = len(self._examples)
        self.has_steady_graphs = not settings.model.detector.stage_epochs
        self.model = ModelSpec(
            workload="detection",
            model=settings.model,
            classes=dataset.classes,
            preprocessing=preprocessing,
            signature=self._design.model_dump(mode="json"),
        )

    def build(self, length: RunLength) -> TrainStep:
        classes = len(self.model.classes)
        share = self._examples.object_share()
        return build_step(self._settings, self._design, classes, length, share)

    def batches(self, order: SampleOrder, steps: range) -> Batches:
        return self._examples.batches(order, steps, *world(), count_micro_batches(self._settings))

    def constants(self) -> list[Any]:
        return [self._examples.most_boxes, self._settings.model.detector.regions]

    def is_new(self, weight: str, parent: ModelRef) -> bool:
        return parent.workload != self.model.workload and weight.startswith(NEW_PARTS)
