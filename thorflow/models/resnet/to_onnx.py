"""A ResNet as ONNX, for any batch size. MindSpore's own exporter fails on batch norm."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from thorflow.layers.standard import Widen
from thorflow.models.resnet.network import ResNet

OPSET, IR_VERSION = 17, 8


def to_onnx(network: ResNet, size: int, metadata: Mapping[str, str]) -> ModelProto:
    """`network` must be on the standard layers."""
    nodes: list[Any] = []

    def add(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"{kind}_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def unit(x: str, conv: Any, norm: Any, shortcut: str | None = None) -> str:
        pads = [conv.kernel_size[0] // 2] * 4
        y = add("Conv", x, conv.weight.name, strides=conv.stride[-2:], pads=pads)
        statistics = norm.weight, norm.bias, norm.running_mean, norm.running_var
        y = add("BatchNormalization", y, *(each.name for each in statistics), epsilon=1e-5)
        y = add("Add", y, shortcut) if shortcut else y
        return add("Relu", y) if norm.relu else y

    def whole_numbers(*values: int) -> str:
        return add("Constant", value_ints=values)

    def shortcut_of(x: str, cell: Any) -> str:
        if not isinstance(cell, Widen):
            return x if cell is None else unit(x, *cell)
        x = add("MaxPool", x, kernel_shape=[1, 1], strides=[cell.stride] * 2)
        return add("Pad", x, whole_numbers(0, 0, 0, 0, 0, cell.added, 0, 0))

    x = unit("images", network.conv1, network.bn1)
    if network.maxpool is not None:
        x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (block for stage in network.stages() for block in stage):
        shortcut = shortcut_of(x, block.downsample)
        x = unit(x, block.conv1, block.bn1)
        if hasattr(block, "conv3"):
            x = unit(unit(x, block.conv2, block.bn2), block.conv3, block.bn3, shortcut)
        else:
            x = unit(x, block.conv2, block.bn2, shortcut)
    add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    nodes[-1].output[0] = "logits"

    describe, outputs = helper.make_tensor_value_info, network.fc.weight.shape[0]
    graph = helper.make_graph(
        nodes,
        "resnet",
        [describe("images", TensorProto.FLOAT, ["batch", 3, size, size])],
        [describe("logits", TensorProto.FLOAT, ["batch", outputs])],
        [numpy_helper.from_array(np.array(p.asnumpy()), p.name) for p in network.get_parameters()],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    helper.set_model_props(model, dict(metadata))
    return model
