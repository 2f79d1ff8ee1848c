"""For each of MindSpore's operators, the same in ONNX.

A rule gets the builder, the operator's inputs, and its attributes as keywords. An input is a
`Value`, or a Python value if it is known when the graph is traced.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from thorflow.models.onnx.builder import GraphBuilder

Rule = Callable[..., Any]


class Value(str):
    """The name of a tensor. A size that only running the graph tells is one with one number."""

    shape: tuple[int, ...] = ()


def _same(kind: str, inputs: int = 1, **attributes: Any) -> Rule:
    return lambda b, *given, **_: b.add(kind, *given[:inputs], **attributes)


def _arithmetic(kind: str) -> Rule:
    def rule(b: GraphBuilder, left: Any, right: Any, alpha: float = 1, *_: Any, **__: Any) -> str:
        left, right = (np.float32(x) if isinstance(x, int) else x for x in (left, right))
        return b.add(kind, left, right if alpha == 1 else b.add("Mul", right, float(alpha)))

    return rule


def _of_sizes(kind: str, function: Callable[..., Any]) -> Rule:
    def rule(b: GraphBuilder, *sizes: Any, **_: Any) -> Any:
        is_known = not any(isinstance(each, str) for each in sizes)
        return function(*sizes) if is_known else b.add(kind, *sizes)

    return rule


def _reduction(kind: str) -> Rule:
    def rule(b: GraphBuilder, x: Value, axes: Any, keep: bool, *_: Any, **__: Any) -> str:
        axes = np.ravel(axes if axes not in (None, ()) else range(len(x.shape))).tolist()
        if kind == "ReduceSum":
            return b.add(kind, x, axes, keepdims=keep)
        return b.add(kind, x, axes=axes, keepdims=keep)

    return rule


def _sizes(b: GraphBuilder, sizes: Any) -> str:
    if isinstance(sizes, str):
        return sizes
    return b.add("Concat", *(each if isinstance(each, str) else [each] for each in sizes), axis=0)


def _shape(b: GraphBuilder, x: Value, **_: Any) -> tuple[Any, ...]:
    return tuple(
        size if size >= 0 else b.add("Shape", x, start=axis, end=axis + 1)
        for axis, size in enumerate(x.shape)
    )


def _convolution(b: GraphBuilder, x: Value, weight: Value, **given: Any) -> str:
    top, bottom, left, right = given["pad_list"]
    return b.add(
        "Conv",
        x,
        weight,
        strides=given["stride"][2:],
        dilations=given["dilation"][2:],
        group=given["group"],
        pads=[top, left, bottom, right],
    )


def _batch_norm(b: GraphBuilder, *inputs: Any, **_: Any) -> tuple[str]:
    *tensors, is_training, epsilon = inputs[:7]
    if is_training:
        raise NotImplementedError
    return (b.add("BatchNormalization", *tensors, epsilon=epsilon),)


def _layer_norm(
    b: GraphBuilder,
    x: Value,
    gain: Value,
    bias: Value,
    axis: int,
    _: int,
    epsilon: float,
    **__: Any,
) -> tuple[str]:
    return (b.add("LayerNormalization", x, gain, bias, axis=axis, epsilon=epsilon),)


def _group_norm(
    b: GraphBuilder, x: Value, groups: int, gain: Value, bias: Value, epsilon: float, **_: Any
) -> tuple[str]:
    rows = b.add("Reshape", x, [0, groups, -1])
    y = b.add("InstanceNormalization", rows, np.ones(groups), np.zeros(groups), epsilon=epsilon)
    y = b.add("Mul", b.add("Reshape", y, b.add("Shape", x)), _by_channel(b, gain, x))
    return (b.add("Add", y, _by_channel(b, bias, x)),)


def _by_channel(b: GraphBuilder, values: Value, like: Value) -> str:
    return b.add("Reshape", values, [-1] + [1] * (len(like.shape) - 2))


def _pool(b: GraphBuilder, kind: str, x: Value, size: Any, strides: Any, is_same: bool) -> str:
    padding = "SAME_UPPER" if is_same else "VALID"
    return b.add(kind, x, kernel_shape=size[-2:], strides=strides[-2:], auto_pad=padding)


def _padded_max_pool(b: GraphBuilder, x: Value, **given: Any) -> tuple[str]:
    window = {
        "kernel_shape": given["ksize"],
        "strides": given["strides"],
        "pads": given["pads"] * 2,
    }
    return (
        b.add("MaxPool", x, dilations=given["dilation"], ceil_mode=given["ceil_mode"], **window),
    )


def _adaptive_pool(b: GraphBuilder, x: Value, *inputs: Any, **given: Any) -> str:
    sizes = np.broadcast_to(inputs[0] if inputs else given["output_size"], 2)
    window, rest = np.divmod(x.shape[2:], sizes)
    if rest.any():
        raise NotImplementedError
    return _pool(b, "AveragePool", x, window.tolist(), window.tolist(), False)


def _product(b: GraphBuilder, left: Value, right: Value, *transposed: bool, **_: Any) -> str:
    pair: list[str] = [left, right]
    for side, x in enumerate((left, right)[: len(transposed)]):
        if transposed[side]:
            pair[side] = _swap(b, x, -1, -2)
    return b.add("MatMul", *pair)


def _dense(b: GraphBuilder, x: Value, weight: Value, bias: Value | None = None, **_: Any) -> str:
    y = _product(b, x, weight, False, True)
    return y if bias is None else b.add("Add", y, bias)


def _swap(b: GraphBuilder, x: Value, one: int, other: int, **_: Any) -> str:
    order = list(range(len(x.shape)))
    order[one], order[other] = order[other], order[one]
    return b.add("Transpose", x, perm=order)


def _transpose(b: GraphBuilder, x: Value, order: Sequence[int], **_: Any) -> str:
    return b.add("Transpose", x, perm=[axis % len(order) for axis in order])


def _slice(
    b: GraphBuilder, x: Value, starts: Any, ends: Any, steps: Any, *masks: int, **_: Any
) -> str:
    """Each mask has a bit for each axis."""
    axes = range(len(steps))
    from_start, to_end, ellipses, added, dropped = ([n for n in axes if m >> n & 1] for m in masks)
    if ellipses or added or min(steps) < 0:
        raise NotImplementedError
    starts = [0 if axis in from_start else starts[axis] for axis in axes]
    ends = [2**62 if axis in to_end else ends[axis] for axis in axes]
    for axis in dropped:
        ends[axis] = starts[axis] + 1 or 2**62
    y = b.add("Slice", x, _sizes(b, starts), _sizes(b, ends), list(axes), steps)
    return b.add("Squeeze", y, dropped) if dropped else y


def _stack(b: GraphBuilder, items: Sequence[Value], axis: int, **_: Any) -> str:
    return b.add("Concat", *(b.add("Unsqueeze", x, [axis]) for x in items), axis=axis)


def _split(b: GraphBuilder, x: Value, axis: int, count: int, **_: Any) -> list[str]:
    # Without the sizes, ONNX Runtime takes all splits of one tensor for the same.
    return b.add_several("Split", count, x, [x.shape[axis] // count] * count, axis=axis)


def _top(b: GraphBuilder, x: str, count: int, **_: Any) -> list[str]:
    return b.add_several("TopK", 2, x, [count])


def _suppression(b: GraphBuilder, rows: Value, iou_threshold: float, **_: Any) -> tuple[Any, ...]:
    """From rows of box and score to those rows by falling score, and whether each is kept."""
    count = rows.shape[0]
    scores, order = _top(b, b.add("Gather", rows, 4, axis=1), count)
    ranked = b.add("Gather", rows, order)
    boxes = b.add("Unsqueeze", b.add("Slice", ranked, [0], [4], [1]), [0])
    scores = b.add("Unsqueeze", scores, [0, 1])
    kept = b.add("NonMaxSuppression", boxes, scores, [count], [iou_threshold])
    places = b.add("Gather", kept, 2, axis=1)
    marks = b.add("Expand", True, b.add("Shape", places))
    return ranked, np.arange(count), b.add("ScatterElements", np.zeros(count, bool), places, marks)


def _gelu(b: GraphBuilder, x: Value, **_: Any) -> str:
    """MindSpore's operator is the approximation by tanh."""
    cubic = b.add("Add", x, b.add("Mul", b.add("Pow", x, 3.0), 0.044715))
    gate = b.add("Add", b.add("Tanh", b.add("Mul", cubic, math.sqrt(2 / math.pi))), 1.0)
    return b.add("Mul", b.add("Mul", x, 0.5), gate)


def _cast(b: GraphBuilder, x: Any, dtype: int, **_: Any) -> str:
    return b.add("Cast", x, to=_TYPES[dtype])


_TYPES = {30: TensorProto.BOOL, 34: TensorProto.INT64, 35: TensorProto.INT64, 43: TensorProto.FLOAT}
"""By MindSpore's numbers for them. All integers are int64, as ONNX's indices and sizes are."""
_ALIKE = "Abs Erf Exp Floor Identity Log Neg Reciprocal Sigmoid Sqrt Tanh"
_BY_NAMES: dict[str, Rule] = {
    "Depend Load StopGradient TensorMove": lambda b, x, *_, **__: x,
    "UpdateState": lambda b, *_, **__: None,
    "MakeTuple make_list": lambda b, *items, **_: items,
    "TupleGetItem RealTupleGetItem list_getitem": lambda b, items, index, **_: items[index],
    "Switch": lambda b, condition, one, other, **_: (other, one)[operator.index(condition)],
    "Rank": lambda b, x, **_: len(x.shape),
    "Shape": _shape,
    "ScalarAdd": _of_sizes("Add", operator.add),
    "ScalarMul": _of_sizes("Mul", operator.mul),
    "ScalarFloorDiv": _of_sizes("Div", operator.floordiv),
    "ScalarSub": _of_sizes("Sub", operator.sub),
    "ScalarUsub": _of_sizes("Neg", operator.neg),
    "ScalarEq": _of_sizes("Equal", operator.eq),
    "ScalarGe": _of_sizes("GreaterOrEqual", operator.ge),
    "ScalarLt": _of_sizes("Less", operator.lt),
    "BoolNot": _of_sizes("Not", operator.not_),
    "InSequence": lambda b, item, items, **_: item in items,
    "Add AddExt AddScalar InplaceAddExt": _arithmetic("Add"),
    "Sub SubExt SubScalar": _arithmetic("Sub"),
    "Mul Muls": _arithmetic("Mul"),
    "Div Divs RealDiv": _arithmetic("Div"),
    "Pow": _arithmetic("Pow"),
    "Maximum": _arithmetic("Max"),
    "Minimum": _arithmetic("Min"),
    "GreaterEqual": _arithmetic("GreaterOrEqual"),
    "LogicalNot": _same("Not"),
    "IsFinite": lambda b, x, **_: b.add("Less", b.add("Abs", x), math.inf),
    "MaskedFillScalar": lambda b, x, mask, value, **_: b.add("Where", mask, float(value), x),
    "ReLU": _same("Relu"),
    "HSwish": _same("HardSwish"),
    "HSigmoid": _same("HardSigmoid", alpha=1 / 6),
    "ReLU6": lambda b, x, **_: b.add("Clip", x, 0.0, 6.0),
    "SiLU": lambda b, x, **_: b.add("Mul", x, b.add("Sigmoid", x)),
    "Square": lambda b, x, **_: b.add("Mul", x, x),
    "Rsqrt": lambda b, x, **_: b.add("Reciprocal", b.add("Sqrt", x)),
    "LeakyReLUExt": lambda b, x, slope, **_: b.add("LeakyRelu", x, alpha=slope),
    "GeLU": _gelu,
    "Softmax": lambda b, x, axis, **_: b.add("Softmax", x, axis=int(np.squeeze(axis))),
    "LogSoftmax": lambda b, x, axis, **_: b.add("LogSoftmax", x, axis=axis),
    "Conv2D": _convolution,
    "BiasAdd": lambda b, x, bias, *_, **__: b.add("Add", x, _by_channel(b, bias, x)),
    "BatchNorm": _batch_norm,
    "LayerNorm": _layer_norm,
    "GroupNorm": _group_norm,
    "MaxPool": lambda b, x, kernel_size, strides, pad_mode, **_: _pool(
        b, "MaxPool", x, kernel_size, strides, pad_mode == "SAME"
    ),
    "AvgPool": lambda b, x, size, strides, pad_mode, *_, **__: _pool(
        b, "AveragePool", x, size, strides, pad_mode == 1
    ),
    "MaxPool3DWithArgmax": _padded_max_pool,
    "AdaptiveAvgPool2D AdaptiveAvgPool2DExt": _adaptive_pool,
    "ReduceMean MeanExt": _reduction("ReduceMean"),
    "ReduceMax": _reduction("ReduceMax"),
    "ReduceSum SumExt": _reduction("ReduceSum"),
    "MatMul BatchMatMul MatMulExt BatchMatMulExt": _product,
    "Dense": _dense,
    "Cast": _cast,
    "Reshape View": lambda b, x, sizes, **_: b.add("Reshape", x, _sizes(b, sizes)),
    "Flatten": _same("Flatten"),
    "Transpose TransposeView": _transpose,
    "TransposeExtView": _swap,
    "ExpandDims ExpandDimsView": lambda b, x, axis, **_: b.add("Unsqueeze", x, [axis]),
    "Squeeze": _same("Squeeze", 2),
    "BroadcastTo": lambda b, x, sizes, **_: b.add("Expand", x, b.add("Abs", _sizes(b, sizes))),
    "Concat": lambda b, items, axis, **_: b.add("Concat", *items, axis=axis),
    "Stack": _stack,
    "Split": _split,
    "TopK": _top,
    "NMSWithMask": _suppression,
    "Gather": lambda b, x, indices, axis, *_, **__: b.add("Gather", x, indices, axis=axis),
    "StridedSlice": _slice,
    "Pad": lambda b, x, paddings, **_: b.add("Pad", x, np.transpose(paddings).ravel()),
    "Zeros": lambda b, sizes, *_, **__: b.add("ConstantOfShape", _sizes(b, sizes)),
}
RULES = {name: _same(name) for name in _ALIKE.split()} | {
    name: rule for names, rule in _BY_NAMES.items() for name in names.split()
}
