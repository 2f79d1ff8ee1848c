"""A ResNet as ONNX, for any batch size. MindSpore's own exporter fails on batch norm.

The weights' names and shapes tell the whole network, so this needs no MindSpore.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

OPSET, IR_VERSION = 17, 8
INPUT, OUTPUT = "images", "logits"

Weights = Mapping[str, np.ndarray]


def to_onnx(
    weights: Weights, size: int, metadata: Mapping[str, str], epsilon: float = 1e-5
) -> ModelProto:
    """From normalised, channels-first images to logits."""
    nodes = _Builder(weights, epsilon).resnet()
    describe = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes,
        "resnet",
        [describe(INPUT, TensorProto.FLOAT, ["batch", 3, size, size])],
        [describe(OUTPUT, TensorProto.FLOAT, ["batch", len(weights["fc.weight"])])],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    # Only now, because each helper copies what it is given.
    used = [name for node in nodes for name in node.input if name in weights]
    model.graph.initializer.extend(numpy_helper.from_array(weights[name], name) for name in used)
    helper.set_model_props(model, dict(metadata))
    return model


class _Builder:
    """Its methods take and return the names of the graph's values."""

    def __init__(self, weights: Weights, epsilon: float) -> None:
        self._weights = weights
        self._epsilon = epsilon
        self._nodes: list[NodeProto] = []

    def resnet(self) -> list[NodeProto]:
        for_small_images = self._weights["conv1.weight"].shape[-1] == 3
        x = self._add("Relu", self._unit(INPUT, "conv1", "bn1", 1 if for_small_images else 2))
        if not for_small_images:
            x = self._add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for block, stride in self._blocks():
            x = self._block(x, block, stride)
        x = self._add("Flatten", self._add("GlobalAveragePool", x))
        bias = ["fc.bias"] if "fc.bias" in self._weights else []
        self._add("Gemm", x, "fc.weight", *bias, transB=1)
        self._nodes[-1].output[0] = OUTPUT
        return self._nodes

    def _blocks(self) -> Iterator[tuple[str, int]]:
        """Each one's name and stride."""
        for stage in (1, 2, 3, 4):
            for index in itertools.count():
                block = f"layer{stage}.{index}"
                if f"{block}.conv1.weight" not in self._weights:
                    break
                yield block, 2 if stage > 1 and index == 0 else 1

    def _block(self, x: str, block: str, stride: int) -> str:
        is_bottleneck = f"{block}.conv3.weight" in self._weights
        strides = (1, stride, 1) if is_bottleneck else (stride, 1)
        outputs = len(self._weights[f"{block}.conv{len(strides)}.weight"])
        shortcut = self._shortcut(x, block, outputs, stride)
        for number, own_stride in enumerate(strides, 1):
            x = self._unit(x, f"{block}.conv{number}", f"{block}.bn{number}", own_stride)
            if number == len(strides):
                x = self._add("Add", x, shortcut)
            x = self._add("Relu", x)
        return x

    def _shortcut(self, x: str, block: str, outputs: int, stride: int) -> str:
        if f"{block}.downsample.0.weight" in self._weights:
            return self._unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        added = outputs - self._weights[f"{block}.conv1.weight"].shape[1]
        if not added:
            return x
        x = self._add("MaxPool", x, kernel_shape=[1, 1], strides=[stride] * 2)
        return self._add("Pad", x, self._add("Constant", value_ints=[0, 0, 0, 0, 0, added, 0, 0]))

    def _unit(self, x: str, conv: str, norm: str, stride: int) -> str:
        pads = [self._weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = self._add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        parts = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return self._add("BatchNormalization", x, *parts, epsilon=self._epsilon)

    def _add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output
