"""From settings and prepared images to a training step and its batches."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from mindspore import nn

from thorflow.data.dataset import PreparedDataset
from thorflow.data.loader import prefetch, training_batches
from thorflow.data.order import SampleOrder
from thorflow.errors import InputError
from thorflow.models.family import count_outputs, family_of
from thorflow.models.mindir import inference_graph
from thorflow.models.own.dropout import Noise
from thorflow.models.own.loading import blamed_on
from thorflow.models.own.network import build_own_network, class_axes
from thorflow.optim.schedules import RunLength
from thorflow.parallel.collectives import world
from thorflow.parallel.state import State
from thorflow.records.model import ModelRef, ModelSpec
from thorflow.settings import Settings
from thorflow.training.assemble import assemble_step, count_micro_batches
from thorflow.training.feeding import Batches
from thorflow.training.loss import Accuracy
from thorflow.training.objective import Ending, Objective
from thorflow.training.step import TrainStep
from thorflow.workloads.catalog import workload_of
from thorflow.workloads.classification.balance import ClassWeights, emphasis, sampling_weights
from thorflow.workloads.classification.inputs import FromBytes, decoding_processes, sends_bytes
from thorflow.workloads.classification.labels import Labels, NumberLabels
from thorflow.workloads.classification.mixing import MixedAccuracy, mixed_batches
from thorflow.workloads.classification.networks import mixes, training_loss, training_network
from thorflow.workloads.classification.transfer import Transfer

log = logging.getLogger(__name__)


def build_step(
    settings: Settings,
    classes: int,
    length: RunLength,
    micro_batches: int = 1,
    noise: Noise | None = None,
    emphasis: ClassWeights | None = None,
    *,
    loss: nn.Cell | None = None,
    from_activations: bool = False,
) -> TrainStep:
    """Without a `loss`, each image has one class."""
    network, tuned = training_network(settings, classes, noise, from_activations)
    if sends_bytes(settings) and not from_activations:
        network = FromBytes(network, settings.data.preprocessing)
    metric = None
    if loss is None:
        loss = training_loss(settings, classes, emphasis)
        metric = MixedAccuracy() if mixes(settings) else Accuracy()
    return assemble_step(
        settings, network, loss, length, tuned, metric=metric, micro_batches=micro_batches
    )


class Images(Objective):
    def __init__(
        self,
        settings: Settings,
        dataset: PreparedDataset,
        labels: Labels,
        loss: nn.Cell | None = None,
    ) -> None:
        self._settings = settings
        self._dataset = dataset
        self._labels = labels
        self._loss = loss
        self._split = dataset.split("train")
        self.samples = len(self._split)
        preprocessing = dataset.preprocessing(settings.data.preprocessing)
        self._data = settings.data.model_copy(update={"preprocessing": preprocessing})
        self.model = ModelSpec(
            workload=workload_of(settings).name,
            model=settings.model,
            classes=dataset.classes,
            preprocessing=preprocessing,
            calibration=labels.scale.calibration if isinstance(labels, NumberLabels) else None,
        )
        self._emphasis = emphasis(settings, dataset.classes, self._split.labels)
        self._transfer: Transfer | None = None
        self._trained_on = np.arange(self.samples)
        self._noise = Noise() if settings.model.is_own else None
        self._other_axes: list[str] = []
        if settings.model.is_own:
            axes = class_axes(settings.model)
            self.head = tuple(name for name, axis in axes.items() if axis == 0)
            self._other_axes = [name for name, axis in axes.items() if axis > 0]
        else:
            head = family_of(settings.model.name).head
            self.head = (f"{head}.weight", f"{head}.bias")

    def prepare(self, parent: ModelRef | None) -> None:
        if parent and self._settings.train.fit_head:
            self._transfer = Transfer(
                self._settings, self._dataset, self._labels, self.model, parent
            )
            self._trained_on = self._transfer.trained_on
            self.samples = len(self._trained_on)

    def first_weights(self) -> State:
        return self._transfer.first_weights() if self._transfer else {}

    def end(self, weights: State) -> Ending:
        return self._transfer.end(weights) if self._transfer else Ending(weights)

    def build(self, length: RunLength) -> TrainStep:
        return build_step(
            self._settings.model_copy(update={"data": self._data}),
            len(self.model.classes),
            length,
            count_micro_batches(self._settings),
            self._noise,
            self._emphasis,
            loss=self._loss,
            from_activations=self._activations() is not None,
        )

    def graph(self) -> bytes | None:
        model = self._settings.model
        if not model.is_own:
            return None
        outputs = count_outputs(model, len(self.model.classes))
        network = build_own_network(model, outputs, self._settings.seed)
        with blamed_on(model.name):
            return inference_graph(network, self.model.image_input.size)

    def constants(self) -> list[Any]:
        return [self._activations() is None, *(each.tolist() for each in self._emphasis or ())]

    def start_step(self, step: int) -> None:
        if self._noise is not None:
            self._noise.start_step(self._settings.seed, step, world()[0])

    def check_parent(self, parent: ModelRef) -> None:
        for key in ("batch_norm_epsilon", "head_bias"):
            before = getattr(parent.model, key)
            now = getattr(self.model.model, key)
            if before != now:
                log.info(
                    "The first weights were trained with model.%s %s, not %s", key, before, now
                )
        same_head = parent.classes == self.model.classes and not self._settings.train.new_head
        if self._other_axes and not same_head:
            raise InputError(
                f"train.start_from can't match classes by name, because {self._other_axes[0]} "
                "does not have them along its first axis."
            )

    def is_new(self, weight: str, parent: ModelRef) -> bool:
        return weight in self.head[1:] and not parent.model.head_bias

    def batches(self, order: SampleOrder, steps: range) -> Batches:
        settings = self._settings
        (rank, ranks) = world()
        split = self._split.only(self._trained_on, self._labels.targets)
        if balance := settings.data.balanced_sampling:
            order = replace(order, weights=sampling_weights(split.labels, balance))
        each_step = count_micro_batches(settings)
        if (activations := self._activations()) is not None:
            parts = range(rank * each_step, (rank + 1) * each_step)
            taken = (order.take(s, part, ranks * each_step)[0] for s in steps for part in parts)
            return prefetch(
                lambda at: (
                    np.array(activations[self._trained_on[at]], np.float32),
                    split.labels[at],
                ),
                taken,
                1,
            )
        batches = training_batches(
            split,
            order,
            self._data,
            steps,
            rank,
            ranks,
            each_step,
            processes=decoding_processes(settings),
            as_bytes=sends_bytes(settings),
        )
        if not mixes(settings):
            return batches
        outputs = settings.model.outputs or len(self.model.classes)
        first = steps.start * each_step
        return mixed_batches(batches, self._data.augmentation, outputs, settings.seed, rank, first)

    def _activations(self) -> np.ndarray | None:
        network = self._transfer and self._transfer.network
        return network.activations.values if network and network.keeps_activations else None
