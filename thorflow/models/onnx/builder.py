"""Collects an ONNX graph's nodes. Weights go by their names, and join it last."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from thorflow.models.family import Weights

OPSET = 17
IR_VERSION = 8
INPUT = "images"
OUTPUT = "logits"

Shape = Sequence[int | str]


class GraphBuilder:
    """Its methods take and return the names of the graph's values."""

    def __init__(self, nodes: Sequence[NodeProto] = ()) -> None:
        self.nodes = list(nodes)

    def add(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input that is no name becomes a constant of int64 or float32."""
        return self.add_several(kind, 1, *inputs, **attributes)[0]

    def add_several(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        """For an operator with `count` outputs."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = [f"{kind}_{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def constant(self, values: Any) -> str:
        array = np.asarray(values)
        dtype = {"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int64)
        return self.add("Constant", value=numpy_helper.from_array(array.astype(dtype)))

    def graph(self, images: Shape, outputs: Mapping[str, tuple[str, Shape]]) -> GraphProto:
        """`outputs` has, by the name to give it, each one's value and shape."""
        describe = helper.make_tensor_value_info
        named = [
            helper.make_node("Identity", [value], [name]) for name, (value, _) in outputs.items()
        ]
        return helper.make_graph(
            [*self.nodes, *named],
            "network",
            [describe(INPUT, TensorProto.FLOAT, images)],
            [describe(name, TensorProto.FLOAT, shape) for name, (_, shape) in outputs.items()],
        )


def onnx_file(graph: GraphProto, weights: Weights, metadata: Mapping[str, str]) -> bytes:
    """A whole ONNX file."""
    model = _model(graph)
    # Only now, because each helper copies what it is given.
    used = used_weights(graph, weights)
    model.graph.initializer.extend(map(numpy_helper.from_array, used.values(), used))
    helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()


def onnx_outline(graph: GraphProto, weights: Weights) -> bytes:
    """A file with only their shapes. A session that is handed them apart spares three copies."""
    model = _model(graph)
    for name, values in weights.items():
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        tensor = model.graph.initializer.add(
            name=name, dims=values.shape, data_type=kind, data_location=TensorProto.EXTERNAL
        )
        tensor.external_data.add(key="location", value="memory")
    return model.SerializeToString()


def used_weights(graph: GraphProto, weights: Weights) -> Weights:
    return {name: weights[name] for node in graph.node for name in node.input if name in weights}


def _model(graph: GraphProto) -> ModelProto:
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
