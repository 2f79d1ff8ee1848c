"""From MindIR to ONNX. MindSpore's own exporter fails on batch norm.

It runs the graph on names in place of tensors, so calls, and branches on shapes, leave no trace.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from mindspore.train.mind_ir_pb2 import AttributeProto, ModelProto
from onnx import GraphProto, TensorProto, helper, shape_inference

from thorflow.models.mindir import parameter_name
from thorflow.models.onnx.builder import INPUT, OPSET, OUTPUT, GraphBuilder
from thorflow.models.onnx.graphs import NotExportable
from thorflow.models.onnx.rules import RULES, Value

_REFERENCE = "REF::"


def convert(mindir: bytes) -> GraphProto:
    model = ModelProto.FromString(mindir)
    images = _value(INPUT, model.graph.input[0].tensor[0].dims)
    converter = _Converter(model, images)
    result = converter.run(model.graph, images)
    # The cache has one graph for any number of classes.
    shape = ["batch", *result.shape[1:-1], "outputs"]
    return converter.builder.graph(["batch", *images.shape[1:]], {OUTPUT: (result, shape)})


class _Converter:
    def __init__(self, model: ModelProto, images: Value) -> None:
        self.builder = GraphBuilder()
        weights = {p.name: _value(parameter_name(p.name), p.dims) for p in model.graph.parameter}
        shapes: dict[str, Sequence[int | str]] = {each: each.shape for each in weights.values()}
        shapes[images] = ["batch", *images.shape[1:]]
        self._inputs = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shapes[name]) for name in shapes
        ]
        self._values: dict[str, Any] = {
            **weights,
            **{each.name: partial(self.run, each) for each in model.functions},
            **{each.name: partial(self._apply, each) for each in model.primitives},
        }
        # A function may use another's constants.
        for graph in (model.graph, *model.functions):
            for node in graph.node:
                if node.op_type == "Constant":
                    self._values[node.output[0]] = _python(node.attribute[0])

    def run(self, graph: Any, *arguments: Any) -> Any:
        values = self._values
        values.update(zip((each.name for each in graph.input), arguments, strict=True))
        for node in graph.node:
            if node.op_type != "Constant":
                function = values[node.op_type.removeprefix(_REFERENCE)]
                result = function(*(values[name.removeprefix(_REFERENCE)] for name in node.input))
                values[node.output[0]] = self._with_shape(result, node)
        return values[graph.output[0].name]

    def _with_shape(self, result: Any, node: Any) -> Any:
        """An item of a tuple gets its shape where it is taken out."""
        if not isinstance(result, str) or isinstance(result, Value):
            return result
        shape = next((list(t.dims) for each in node.attribute for t in each.tensors), [])
        # After some operators MindSpore no longer knows the sizes, or even how many there are.
        is_doubtful = shape == [-2] or min(shape[1:], default=0) < 0
        return _value(result, self._inferred_shape(result) if is_doubtful else shape)

    def _inferred_shape(self, name: str) -> list[int]:
        graph = helper.make_graph(self.builder.nodes, "so far", self._inputs, [])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        known = shape_inference.infer_shapes(model, data_prop=True).graph.value_info
        sizes = next((each.type.tensor_type.shape.dim for each in known if each.name == name), ())
        return [size.dim_value or -1 for size in sizes]

    def _apply(self, primitive: Any, *inputs: Any) -> Any:
        if primitive.op_type == "Partial":
            return partial(inputs[0], *inputs[1:])
        attributes = {each.name: _python(each) for each in primitive.attribute}
        try:
            return RULES[primitive.op_type](self.builder, *inputs, **attributes)
        except (LookupError, NotImplementedError, TypeError, ValueError) as error:
            raise NotExportable(
                f"The network uses {primitive.op_type} in a way that Thorflow can't write as ONNX. "
                "Export it as .mindir."
            ) from error


def _value(name: str, shape: Sequence[int]) -> Value:
    value = Value(name)
    value.shape = tuple(shape)
    return value


def _python(attribute: Any) -> Any:
    kind = AttributeProto.AttributeType.Name(attribute.type)
    if kind in ("TUPLE", "LIST"):
        return tuple(map(_python, attribute.values))
    if kind == "TENSORS":
        tensor = attribute.tensors[0]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)  # MindIR numbers them alike.
        return (
            np.frombuffer(tensor.raw_data, dtype).reshape(tensor.dims) if tensor.raw_data else None
        )
    if kind == "STRING":
        return attribute.s.decode()
    if kind in ("FLOAT", "DOUBLE"):
        return next(iter((*attribute.floats, *attribute.doubles)), attribute.f or attribute.d)
    return next(iter(attribute.ints), attribute.i) if kind.startswith(("INT", "BOOL")) else None
