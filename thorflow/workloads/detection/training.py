"""From settings and prepared boxes to a training step and its batches."""

from functools import partial
from typing import Any

from thorflow.data.dataset import PreparedDataset
from thorflow.data.order import SampleOrder
from thorflow.layers.tuned import TunedLayers
from thorflow.models.faster_rcnn.design import Design
from thorflow.models.faster_rcnn.losses import Losses, Named
from thorflow.models.faster_rcnn.network import NEW_PARTS, FasterRcnn, Trunk, initialize
from thorflow.optim.groups import route
from thorflow.optim.schedules import RunLength
from thorflow.parallel.collectives import world
from thorflow.records.model import ModelRef, ModelSpec
from thorflow.settings import Settings
from thorflow.training.assemble import count_micro_batches, step_parts
from thorflow.training.feeding import Batches
from thorflow.training.objective import Objective
from thorflow.training.step import TrainStep
from thorflow.workloads.detection.batches import Examples
from thorflow.workloads.detection.networks import training_layers
from thorflow.workloads.detection.planner import design_for
from thorflow.workloads.detection.stages import BATCH_TENSORS, StagedStep


def build_step(
    settings: Settings, design: Design, classes: int, length: RunLength, object_share: float
) -> TrainStep:
    layers, name, frozen = (
        training_layers(settings),
        settings.model.name,
        settings.train.frozen_stages,
    )
    detector, chosen = FasterRcnn(name, design, classes, layers, frozen), settings.model.detector
    initialize(detector, settings.seed, object_share)
    trainable = [weight.name for weight in detector.trainable_params()]
    routes = route(trainable, settings.optimizer.routes, settings.optimizer.name)
    make_parts = partial(_parts, settings, routes, isinstance(layers, TunedLayers))
    if chosen.stage_epochs:
        return StagedStep(detector, Trunk(name, design, layers, frozen), chosen, length, make_parts)
    network = Losses(detector, chosen.regions)
    return TrainStep(
        network, Named(), network_inputs=BATCH_TENSORS, **make_parts(network, trainable, length)
    )


def _parts(
    settings: Settings,
    routes: dict[str, Any],
    tuned: bool,
    network: Losses,
    names: list[str],
    length: RunLength,
) -> dict[str, Any]:
    own = {name: routes[name] for name in names}
    parts = step_parts(settings, network, own, length, tuned, rest_is_frozen=True)
    # Batch norm is frozen, so its statistics need no exchange.
    return parts | {"share_statistics": False, "micro_batches": count_micro_batches(settings)}


class Boxes(Objective):
    head = ("head.classes.weight", "head.classes.bias")

    def __init__(self, settings: Settings, dataset: PreparedDataset) -> None:
        self._settings, self._design = settings, design_for(settings, dataset)
        self._examples = Examples(dataset, settings.data, self._design)
        self.samples = len(self._examples)
        self.has_steady_graphs = not settings.model.detector.stage_epochs
        self.model = ModelSpec(
            workload="detection",
            model=settings.model,
            classes=dataset.classes,
            preprocessing=settings.data.preprocessing,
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
