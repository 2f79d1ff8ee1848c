"""Finds the tensors between tuned layers that may stay in channels-last order.

Elementwise operators join tensors into groups that must share an order. A group is packed if only
tuned layers write it and only tuned layers read it.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from mindspore.train.mind_ir_pb2 import ModelProto
from scipy.cluster.hierarchy import DisjointSet

from thorflow.models.mindir import parameter_name

_ELEMENTWISE = {
    "Add", "AddExt", "AddScalar", "Sub", "SubExt", "Mul", "Muls", "Div", "RealDiv", "Identity",
    "ReLU", "ReLU6", "LeakyReLUExt", "GeLU", "SiLU", "HSwish", "HSigmoid", "Sigmoid", "Tanh",
}  # fmt: skip
_ORDERING = {"Constant", "Load", "UpdateState"}
_SCOPES = {"Conv2D": "-Conv2d/Conv2D-op", "BatchNorm": "-BatchNorm2d/BatchNorm-op"}
_CHANNELS_FIRST = "channels first"


class Packing(NamedTuple):
    input: bool = False
    output: bool = False


def find_packing(model: ModelProto, layers: Collection[str]) -> dict[str, Packing]:
    """Each layer goes by the name of its weight or its gamma."""
    if model.functions:  # Branches and loops are not followed.
        return dict.fromkeys(layers, Packing())
    groups = DisjointSet([_CHANNELS_FIRST])
    graph = model.graph
    operators = {f"REF::{each.name}": each.op_type for each in model.primitives}
    parameters = {each.name: parameter_name(each.name) for each in graph.parameter}
    shapes = {node.output[0]: _shape(node) for node in graph.node}
    shapes |= {each.name: tuple(each.dims) for each in graph.parameter}
    shapes |= {each.name: tuple(each.tensor[0].dims) for each in graph.input}
    results: dict[str, str] = {}

    def join(*tensors: str) -> None:
        for tensor in tensors:
            groups.add(tensor)
            groups.merge(tensors[0], tensor)

    for node in graph.node:
        operator = operators.get(node.op_type, node.op_type)
        output = node.output[0]
        if operator == "Load":
            parameters[output] = parameters.get(node.input[0], "")
        if operator in _ORDERING:
            if operator != "UpdateState":
                join(_CHANNELS_FIRST, output)
        elif _is_call(node, operator) and (layer := parameters.get(node.input[1])) in layers:
            join(f"into {layer}", node.input[0])
            join(f"out of {layer}", output)
            results[output] = operator
        elif _ends_a_layer(node, operator, results):
            join(node.input[0], output)
        elif operator in _ELEMENTWISE and _has_one_order(node, shapes):
            join(output, *(each for each in node.input if shapes[each] == shapes[output]))
        elif operator != "MakeTuple" or not _only_orders(output, graph, operators):
            join(_CHANNELS_FIRST, output, *node.input)
    join(_CHANNELS_FIRST, *(each.name for each in (*graph.input, *graph.output, *graph.parameter)))

    def is_packed(side: str) -> bool:
        return side in groups and not groups.connected(side, _CHANNELS_FIRST)

    return {
        name: Packing(is_packed(f"into {name}"), is_packed(f"out of {name}")) for name in layers
    }


def _is_call(node: Any, operator: str) -> bool:
    """Of a layer. Other code may use the layer's weight, too."""
    return operator in _SCOPES and _SCOPES[operator] in node.domain


def _ends_a_layer(node: Any, operator: str, results: dict[str, str]) -> bool:
    source = results.get(node.input[0]) if node.input else None
    if source == "Conv2D":
        return operator == "BiasAdd" and "-Conv2d/BiasAdd-op" in node.domain
    return source == "BatchNorm" and operator == "TupleGetItem"


def _has_one_order(node: Any, shapes: dict[str, tuple[int, ...]]) -> bool:
    """Each input is like the output, or has one number for a whole image."""
    whole = shapes[node.output[0]]
    return all(shapes[each] == whole or set(shapes[each][-3:]) <= {1} for each in node.input)


def _only_orders(tensor: str, graph: Any, operators: dict[str, str]) -> bool:
    """Whether a tuple only tells MindSpore what must run first."""
    readers = {operators.get(node.op_type) for node in graph.node if tensor in node.input}
    return readers == {"UpdateState"}


def _shape(node: Any) -> tuple[int, ...]:
    tensors = [tensor for attribute in node.attribute for tensor in attribute.tensors]
    return tuple(tensors[0].dims) if tensors else ()
