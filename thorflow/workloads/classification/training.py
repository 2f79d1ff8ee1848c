"""From settings and prepared images to a training step and its batches."""

from thorflow.data.dataset import PreparedDataset
from thorflow.data.loader import training_batches
from thorflow.data.order import SampleOrder
from thorflow.layers.choice import choose_layers
from thorflow.layers.tuned import TunedLayers
from thorflow.models.choice import build_network
from thorflow.models.resnet.network import initialize
from thorflow.optim.groups import route
from thorflow.optim.schedules import RunLength
from thorflow.parallel.collectives import world
from thorflow.records.model import ModelSpec
from thorflow.settings import Settings
from thorflow.training.assemble import count_micro_batches, step_parts
from thorflow.training.feeding import Batches
from thorflow.training.loss import Accuracy, SmoothedCrossEntropy
from thorflow.training.objective import Objective
from thorflow.training.step import TrainStep
from thorflow.workloads.classification.mixing import MixedAccuracy, MixedCrossEntropy, mixed_batches


def build_step(
    settings: Settings, classes: int, length: RunLength, micro_batches: int = 1
) -> TrainStep:
    train, chosen = settings.train, settings.optimizer
    layers = choose_layers(settings.cluster.kernels, train.precision, train.float32_batch_norm)
    layers.synchronized = train.sync_batch_norm and world()[1] > 1
    network = build_network(settings.model, classes, layers)
    initialize(network, settings.seed, settings.model.zero_init_residual)
    network.freeze(train.frozen_stages)
    if train.recompute:
        network.recompute_blocks()
    routes = route([w.name for w in network.trainable_params()], chosen.routes, chosen.name)
    parts = step_parts(settings, network, routes, length, isinstance(layers, TunedLayers))
    loss, metric = SmoothedCrossEntropy(train.label_smoothing), Accuracy()
    if _mixes(settings):
        loss, metric = MixedCrossEntropy(train.label_smoothing), MixedAccuracy()
    return TrainStep(network, loss, metric=metric, micro_batches=micro_batches, **parts)


def _mixes(settings: Settings) -> bool:
    return bool(settings.data.augmentation.mixup or settings.data.augmentation.cutmix)


class Images(Objective):
    head = ("fc.weight", "fc.bias")

    def __init__(self, settings: Settings, dataset: PreparedDataset) -> None:
        self._settings, self._split = settings, dataset.split("train")
        self.samples = len(self._split)
        preprocessing = dataset.preprocessing(settings.data.preprocessing)
        self._data = settings.data.model_copy(update={"preprocessing": preprocessing})
        self.model = ModelSpec(
            model=settings.model,
            classes=dataset.classes,
            preprocessing=preprocessing,
        )

    def build(self, length: RunLength) -> TrainStep:
        micro_batches = count_micro_batches(self._settings)
        return build_step(self._settings, len(self.model.classes), length, micro_batches)

    def batches(self, order: SampleOrder, steps: range) -> Batches:
        settings, (rank, ranks) = self._settings, world()
        each_step = count_micro_batches(settings)
        batches = training_batches(self._split, order, self._data, steps, rank, ranks, each_step)
        if not _mixes(settings):
            return batches
        outputs, first = settings.model.outputs or len(self.model.classes), steps.start * each_step
        return mixed_batches(batches, self._data.augmentation, outputs, settings.seed, rank, first)
