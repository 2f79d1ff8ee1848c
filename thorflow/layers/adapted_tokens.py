"""Puts ordinary dense layers, layer norms, activations and attention on the tuned kernels.

Each class here becomes that of the user's layer, which keeps its attributes and parameters.
"""

from typing import Any

import mindspore as ms
from mindspore import Tensor, nn, ops

from thorflow.layers.kernels import token_operators
from thorflow.layers.kernels.operators import integers
from thorflow.layers.kernels.token_operators import Curve
from thorflow.layers.tuned import CHANNEL_MULTIPLE
from thorflow.layers.tuned_tokens import (
    TunedActivation,
    TunedAttention,
    TunedLayerNorm,
    TunedLinear,
    take_over,
)

_LARGE = 64 * 64


class AdaptedDense(nn.Cell):
    def construct(self, x: Tensor) -> Tensor:
        y = self.tuned(x.reshape(x.shape[0] if x.ndim > 2 else 1, -1, 1, self.in_channels))
        y = y.reshape((*x.shape[:-1], self.out_channels))
        return self.activation(y) if self.activation_flag else y


class AdaptedLayerNorm(nn.Cell):
    def construct(self, x: Tensor) -> Tensor:
        return self.tuned(x)


class AdaptedActivation(nn.Cell):
    def construct(self, x: Tensor) -> Tensor:
        if x.dtype != ms.float32 or ops.is_sequence_value_unknown(x.shape) or not x.ndim:
            return self.standard(x)
        return self.tuned(x)


class AdaptedAttention(nn.MultiheadAttention):
    """With a mask or with dropout, the standard operators run."""

    def construct(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
    ) -> Any:
        standard = super().construct
        has_mask = key_padding_mask is not None or attn_mask is not None
        if has_mask or query.ndim != 3 or query.shape != key.shape or self.dropout:
            masks = key_padding_mask, need_weights, attn_mask, average_attn_weights
            return standard(query, key, value, *masks)
        inputs = query, key, value
        weights = ops.split(self.in_proj_weight, self.embed_dim)
        biases = ops.split(self.in_proj_bias, self.embed_dim)
        parts = [
            self._linear(self._by_sample(inputs[part]).unsqueeze(1), weights[part], biases[part])
            for part in range(3)
        ]
        y = self.tuned(ops.concat(parts, 3))
        y = self._by_sample(self._linear(y, self.out_proj.weight, self.out_proj.bias).squeeze(1))
        if need_weights:  # A graph drops them if nothing reads them.
            return y, standard(query, key, value, None, True, None, average_attn_weights)[1]
        return (y,)

    def _by_sample(self, x: Tensor) -> Tensor:
        return x if self.batch_first else ops.transpose(x, (1, 0, 2))

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return self.linear(x, weight, bias, self.linear_settings)


def adapt_if_it_fits(cell: nn.Cell, bfloat16: bool) -> bool:
    """A subclass may compute something else, and so stays as it is."""
    kind: type[nn.Cell]
    if type(cell) is nn.Dense and _is_large(cell):
        kind = AdaptedDense
        tuned = TunedLinear(cell.in_channels, cell.out_channels, bfloat16)
        take_over(tuned, cell.weight, cell.bias)
    elif type(cell) is nn.LayerNorm and _is_over_channels(cell):
        kind = AdaptedLayerNorm
        tuned = take_over(TunedLayerNorm(cell.gamma.size, cell.epsilon), cell.gamma, cell.beta)
    elif type(cell) in (nn.ReLU, nn.GELU):
        kind = AdaptedActivation
        curves = {None: Curve.RELU, "none": Curve.GELU, "tanh": Curve.TANH_GELU}
        tuned = TunedActivation(curves[getattr(cell, "approximate", None)])
        vars(cell)["standard"] = cell.construct
    elif type(cell) is nn.MultiheadAttention and _is_plain(cell):
        kind = AdaptedAttention
        tuned = TunedAttention(cell.num_heads, bfloat16)
        cell.linear = token_operators.linear(1)
        cell.linear_settings = integers(1, 1, bfloat16)
    else:
        return False
    # An assignment would rename the parameters.
    cell.insert_child_to_cell("tuned", tuned)
    cell.__class__ = kind
    return True


def _is_large(dense: nn.Dense) -> bool:
    return bool(dense.out_channels % CHANNEL_MULTIPLE == 0 and dense.weight.size >= _LARGE)


def _is_over_channels(norm: nn.LayerNorm) -> bool:
    axes = norm.begin_norm_axis, norm.begin_params_axis
    return bool(axes == (-1, -1) and norm.gamma.size % CHANNEL_MULTIPLE == 0)


def _is_plain(attention: nn.MultiheadAttention) -> bool:
    return bool(
        attention.head_dim % CHANNEL_MULTIPLE == 0
        and attention.in_proj_weight is not None
        and attention.in_proj_bias is not None
        and attention.bias_k is None
        and not attention.add_zero_attn
    )
