"""The network and the loss that the settings name, ready for training."""

from functools import partial

from mindspore import nn

from thorflow.layers.choice import choose_layers
from thorflow.layers.tuned import TunedLayers
from thorflow.models.family import build_network, count_outputs
from thorflow.models.own.dropout import Noise, key_dropout
from thorflow.models.own.loading import blamed_on, call_builder
from thorflow.models.own.network import FromChannelsLast, build_own_network, compute_in
from thorflow.models.own.tuning import tune
from thorflow.parallel.collectives import world
from thorflow.settings import Settings
from thorflow.training.assemble import count_micro_batches
from thorflow.training.loss import SmoothedCrossEntropy
from thorflow.workloads.classification.balance import ClassWeights
from thorflow.workloads.classification.frozen import FromActivations
from thorflow.workloads.classification.mixing import MixedCrossEntropy
from thorflow.workloads.classification.weighted_loss import WeightedCrossEntropy


def training_network(
    settings: Settings, classes: int, noise: Noise | None = None, from_activations: bool = False
) -> tuple[nn.Cell, bool]:
    """It takes channels-last images. The flag says whether the tuned kernels are in use."""
    train = settings.train
    model = settings.model
    layers = choose_layers(settings.cluster.kernels, train.precision, train.float32_batch_norm)
    tuned = isinstance(layers, TunedLayers)
    if model.is_own:
        build = partial(build_own_network, model, count_outputs(model, classes), settings.seed)
        own = build()
        if isinstance(layers, TunedLayers):
            with blamed_on(model.name):
                tune(own, build(), _input_shapes(settings), layers.bfloat16)
        compute_in(own, layers.dtype, layers.norm_dtype)
        key_dropout(own, noise or Noise())
        return FromChannelsLast(own), tuned
    layers.synchronized = train.sync_batch_norm and world()[1] > 1
    network = build_network(model, classes, layers)
    network.initialize(settings.seed, model.zero_init_residual, model.initialization == "kaiming")
    network.freeze(train.frozen_stages)
    if train.recompute:
        network.recompute_blocks()
    elif settings.cluster.mode == "graph":
        network.fuse(layers)
    return FromActivations(network, layers.dtype) if from_activations else network, tuned


def _input_shapes(settings: Settings) -> list[tuple[int, ...]]:
    images = settings.train.batch_size // world()[1] // count_micro_batches(settings)
    sizes = {settings.data.preprocessing.size, *settings.data.augmentation.earlier_sizes}
    return [(images, 3, size, size) for size in sorted(sizes)]


def training_loss(
    settings: Settings, classes: int, emphasis: ClassWeights | None = None
) -> nn.Cell:
    train = settings.train
    outputs = count_outputs(settings.model, classes)
    if train.loss:
        return call_builder(train.loss, outputs, train.loss_args)
    if emphasis:
        return WeightedCrossEntropy(emphasis, outputs, train.label_smoothing)
    if mixes(settings):
        return MixedCrossEntropy(train.label_smoothing)
    return SmoothedCrossEntropy(train.label_smoothing)


def mixes(settings: Settings) -> bool:
    return bool(settings.data.augmentation.mixup or settings.data.augmentation.cutmix)
