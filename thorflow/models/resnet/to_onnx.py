"""A ResNet as ONNX, for any batch size. MindSpore's own exporter fails on batch norm.

The weights' names and shapes tell the whole network, so this needs no MindSpore.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

OPSET, IR_VERSION = 17, 8
INPUT, OUTPUT = "images", "logits"

Weights = Mapping[str, np.ndarray]


def to_onnx(
    weights: Weights, size: int, metadata: Mapping[str, str], epsilon: float = 1e-5
) -> ModelProto:
    """From normalised, channels-first images to logits."""
    nodes = GraphBuilder(weights, epsilon).resnet()
    describe = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes,
        "resnet",
        [describe(INPUT, TensorProto.FLOAT, ["batch", 3, size, size])],
        [describe(OUTPUT, TensorProto.FLOAT, ["batch", len(weights["fc.weight"])])],
    )
    return as_model(graph, weights, metadata)


def as_model(graph: GraphProto, weights: Weights, metadata: Mapping[str, str]) -> ModelProto:
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    # Only now, because each helper copies what it is given.
    used = dict.fromkeys(name for node in graph.node for name in node.input if name in weights)
    model.graph.initializer.extend(numpy_helper.from_array(weights[name], name) for name in used)
    helper.set_model_props(model, dict(metadata))
    return model


class GraphBuilder:
    """Its methods take and return the names of the graph's values."""

    def __init__(self, weights: Weights, epsilon: float) -> None:
        self.weights = weights
        self._epsilon = epsilon
        self.nodes: list[NodeProto] = []

    def resnet(self) -> list[NodeProto]:
        x = self.add("Flatten", self.add("GlobalAveragePool", self.stages()[-1]))
        bias = ["fc.bias"] if "fc.bias" in self.weights else []
        self.add("Gemm", x, "fc.weight", *bias, transB=1)
        self.nodes[-1].output[0] = OUTPUT
        return self.nodes

    def stages(self) -> list[str]:
        """The stem's output, and each stage's."""
        for_small_images = self.weights["conv1.weight"].shape[-1] == 3
        x = self.add("Relu", self._unit(INPUT, "conv1", "bn1", 1 if for_small_images else 2))
        if not for_small_images:
            x = self.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        outputs = {"stem": x}
        for block, stride in self._blocks():
            x = outputs[block.partition(".")[0]] = self._block(x, block, stride)
        return list(outputs.values())

    def _blocks(self) -> Iterator[tuple[str, int]]:
        """Each one's name and stride."""
        for stage in (1, 2, 3, 4):
            for index in itertools.count():
                block = f"layer{stage}.{index}"
                if f"{block}.conv1.weight" not in self.weights:
                    break
                yield block, 2 if stage > 1 and index == 0 else 1

    def _block(self, x: str, block: str, stride: int) -> str:
        is_bottleneck = f"{block}.conv3.weight" in self.weights
        strides = (1, stride, 1) if is_bottleneck else (stride, 1)
        outputs = len(self.weights[f"{block}.conv{len(strides)}.weight"])
        shortcut = self._shortcut(x, block, outputs, stride)
        for number, own_stride in enumerate(strides, 1):
            x = self._unit(x, f"{block}.conv{number}", f"{block}.bn{number}", own_stride)
            if number == len(strides):
                x = self.add("Add", x, shortcut)
            x = self.add("Relu", x)
        return x

    def _shortcut(self, x: str, block: str, outputs: int, stride: int) -> str:
        if f"{block}.downsample.0.weight" in self.weights:
            return self._unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        added = outputs - self.weights[f"{block}.conv1.weight"].shape[1]
        if not added:
            return x
        x = self.add("MaxPool", x, kernel_shape=[1, 1], strides=[stride] * 2)
        return self.add("Pad", x, self.add("Constant", value_ints=[0, 0, 0, 0, 0, added, 0, 0]))

    def _unit(self, x: str, conv: str, norm: str, stride: int) -> str:
        pads = [self.weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = self.add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        parts = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return self.add("BatchNormalization", x, *parts, epsilon=self._epsilon)

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output
