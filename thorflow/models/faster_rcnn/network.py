"""The detector's layers. Its backbone keeps a classifier's parameter names, to take its weights."""

import math

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from thorflow.layers.standard import Layers, Norm
from thorflow.layers.tuned import CHANNEL_MULTIPLE
from thorflow.models.family import family_of
from thorflow.models.faster_rcnn import boxes
from thorflow.models.faster_rcnn.design import HEAD_WEIGHTS, POOLED, REGION_LEVELS, DetectorShape
from thorflow.models.faster_rcnn.roi_align import RoiAlign
from thorflow.settings import ModelSettings
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.parameters import overwrite
from thorflow.tensors.primitives import cast

NEW_PARTS = ("pyramid.", "rpn.", "head.")
"""The names of what is no part of the backbone begin with these."""
ANCHOR_OUTPUTS = 5
"""Objectness, then the deltas."""


class BiasedConv(nn.Cell):
    def __init__(self, layers: Layers, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        self.conv = layers.conv(inputs, outputs, size)
        self.bias = Parameter(np.zeros(outputs, np.float32))
        self.channels_last = layers.channel_axis == 3
        self.add = ops.BiasAdd()

    def construct(self, x: Tensor) -> Tensor:
        y = self.conv(x)
        if self.channels_last:
            return self.add(y.reshape(-1, y.shape[3]), self.bias).reshape(y.shape)
        return self.add(y, cast(self.bias, y.dtype))


class Backbone(nn.Cell):
    """Gives the last three stages. A detector's batches are small, so batch norm is frozen."""

    def __init__(self, name: str, layers: Layers, frozen_stages: int = 0) -> None:
        super().__init__(auto_prefix=False)
        family = family_of(name)
        network = family.build(ModelSettings(name=name), 1, layers)
        for part, cell in network.name_cells().items():
            if {id(inner) for _, inner in cell.cells_and_names()} & set(map(id, network.top_cells)):
                delattr(network, part)
        network.top_cells = ()
        network.freeze(frozen_stages)
        for _, cell in network.cells_and_names():
            if isinstance(cell, Norm):
                cell.passes_gradients = not cell.frozen
                cell.frozen = True
                cell.weight.requires_grad = cell.bias.requires_grad = False
        network.fuse(layers, keeps_stages=True)
        self.network = network
        self.widths = list(network.widths[-REGION_LEVELS:])

    def construct(self, images: Tensor) -> Tensors:
        return self.network.pyramid(images)


class Pyramid(nn.Cell):
    def __init__(self, layers: Layers, widths: list[int], channels: int) -> None:
        super().__init__()
        self.lateral = nn.CellList([BiasedConv(layers, width, channels, 1) for width in widths])
        self.output = nn.CellList([BiasedConv(layers, channels, channels, 3) for _ in widths])
        self.pixel_axes = (2, 3) if layers.channel_axis == 1 else (1, 2)
        self.subsample = layers.widen(0, 2)

    def construct(self, stages: Tensors) -> Tensors:
        top = self.lateral[2](stages[2])
        middle = self.lateral[1](stages[1]) + self._doubled(top)
        bottom = self.lateral[0](stages[0]) + self._doubled(middle)
        top = self.output[2](top)
        return self.output[0](bottom), self.output[1](middle), top, self.subsample(top)

    def _doubled(self, x: Tensor) -> Tensor:
        for axis in self.pixel_axes:
            shape = (*x.shape[:axis], 2 * x.shape[axis], *x.shape[axis + 1 :])
            x = ops.stack([x, x], axis + 1).reshape(shape)
        return x


def by_pixel(x: Tensor, channels_last: bool) -> Tensor:
    """As (images, pixels, channels)."""
    if not channels_last:
        x = x.transpose(0, 2, 3, 1)
    return x.reshape(x.shape[0], -1, x.shape[3])


class ProposalNetwork(nn.Cell):
    """Gives (images, anchors, ANCHOR_OUTPUTS)."""

    def __init__(self, layers: Layers, design: DetectorShape) -> None:
        super().__init__()
        self.used = ANCHOR_OUTPUTS * len(design.anchor_ratios)
        width = CHANNEL_MULTIPLE * math.ceil(self.used / CHANNEL_MULTIPLE)
        self.hidden = BiasedConv(layers, design.channels, design.channels, 3)
        self.output = BiasedConv(layers, design.channels, width, 1)
        self.channels_last = layers.channel_axis == 3

    def construct(self, levels: Tensors) -> Tensor:
        outputs = [
            by_pixel(self.output(ops.relu(self.hidden(x))), self.channels_last) for x in levels
        ]
        rows = cast(ops.concat(outputs, 1), ms.float32)[:, :, : self.used]
        return rows.reshape(rows.shape[0], -1, ANCHOR_OUTPUTS)


class BoxHead(nn.Cell):
    """Gives each region's logits, the background's first, and one set of deltas for all classes.

    Its hidden layers are 1×1 convolutions, which the tuned kernels have. Only `classes` depends
    on the classes, so a new one keeps all that was learnt about background and boxes.
    """

    def __init__(self, layers: Layers, design: DetectorShape, classes: int) -> None:
        super().__init__()
        self.align = RoiAlign(design, layers)
        self.first = BiasedConv(layers, POOLED**2 * design.channels, design.hidden, 1)
        self.second = BiasedConv(layers, design.hidden, design.hidden, 1)
        self.shared = layers.dense(design.hidden, 5)
        self.classes = layers.dense(design.hidden, classes)
        self.channels_last = layers.channel_axis == 3

    def construct(self, levels: Tensors, regions: Tensor) -> tuple[Tensor, Tensor]:
        features = ops.concat([by_pixel(x, self.channels_last) for x in levels[:REGION_LEVELS]], 1)
        x = self.align(features, regions)
        count = x.shape[0]
        x = x.reshape(count, 1, 1, -1) if self.channels_last else x.reshape(count, -1, 1, 1)
        x = ops.relu(self.second(ops.relu(self.first(x)))).reshape(count, -1)
        shared = cast(self.shared(x), ms.float32)
        return ops.concat([shared[:, :1], cast(self.classes(x), ms.float32)], 1), shared[:, 1:]


class Trunk(nn.Cell):
    """From channels-last images to the pyramid's levels."""

    def __init__(
        self, backbone: str, design: DetectorShape, layers: Layers, frozen_stages: int
    ) -> None:
        super().__init__()
        # An assignment would rename the parameters.
        self.insert_child_to_cell("backbone", Backbone(backbone, layers, frozen_stages))
        self.pyramid = Pyramid(layers, self.backbone.widths, design.channels)

    def construct(self, images: Tensor) -> Tensors:
        return self.pyramid(self.backbone(images))


class FasterRcnn(nn.Cell):
    """Gives (images, proposals, 4 + classes): each region's box on the canvas, and its scores."""

    def __init__(
        self,
        backbone: str,
        design: DetectorShape,
        classes: int,
        layers: Layers,
        frozen_stages: int = 0,
    ) -> None:
        super().__init__()
        self.insert_child_to_cell("trunk", Trunk(backbone, design, layers, frozen_stages))
        self.rpn = ProposalNetwork(layers, design)
        self.head = BoxHead(layers, design, classes)
        self.propose = boxes.Proposals(design)
        self.delta_weights = Tensor(HEAD_WEIGHTS, ms.float32)

    def construct(self, images: Tensor) -> Tensor:
        levels = self.trunk(images)
        regions, are_real = self.propose(self.rpn(levels))
        logits, deltas = self.head(levels, regions)
        found = boxes.decode(deltas / self.delta_weights, regions.reshape(-1, 4))
        scores = ops.softmax(logits, 1)[:, 1:] * are_real.reshape(-1, 1)
        rows = ops.concat([boxes.clip(found, self.propose.canvas), scores], 1)
        return rows.reshape(regions.shape[0], regions.shape[1], -1)


def initialize(network: FasterRcnn, seed: int, object_share: float = 0.01) -> None:
    """With NumPy, so that a seed gives one network on every device. At 256 channels the weights
    are as torchvision's. `object_share` is that of the sampled anchors which are positive."""
    random = np.random.default_rng(seed)
    for weight in network.get_parameters():
        if weight.ndim > 1:
            bound = 1 / math.sqrt(math.prod(weight.shape[1:]))
            if weight.name.startswith("rpn.hidden."):
                # A deviation of 0.01 at 256 channels. With fewer, that would let little through.
                bound *= 0.48 * math.sqrt(3)
            elif weight.name.startswith("rpn."):
                bound = 0.01 * math.sqrt(3)
            elif not weight.name.startswith("head."):
                bound *= math.sqrt(3)
            overwrite(weight, (random.random(weight.shape, np.float32) * 2 - 1) * np.float32(bound))
    # As in RetinaNet (Lin et al., 2017). From even odds, the first steps would bend the features
    # that the box head shares, only to learn that objects are rare.
    bias = np.zeros(network.rpn.output.bias.shape, np.float32)
    bias[: network.rpn.used : ANCHOR_OUTPUTS] = math.log(object_share / (1 - object_share))
    overwrite(network.rpn.output.bias, bias)
