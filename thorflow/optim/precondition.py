"""Applies the block inverses to the gradients of all layers."""

import itertools
from collections.abc import Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Parameter, ParameterTuple, Tensor, nn, ops

from thorflow.layers.kernels import operators
from thorflow.optim.capture import Layer
from thorflow.optim.moments import Blocks, pad_last_axis
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.primitives import unstack


class Preconditioner(nn.Cell):
    """∇W → scale · G⁻¹ · ∇W · A⁻¹. Each inverse is kept divided by its largest entry, which lets
    half precision hold it; the float32 `scales` carry those entries and 1/T.

    Neighbouring layers of one shape share their products. One-sided layers come first, and their
    gradients pass unchanged.
    """

    def __init__(self, layers: Sequence[Layer], dtype: Any, tuned: bool) -> None:
        super().__init__(auto_prefix=False)

        def inverse(layer: Layer, name: str, blocks: Blocks) -> Parameter:
            # Muon's iteration needs a positive definite product, which rounding would spoil.
            own_dtype = ms.float32 if layer.one_sided else dtype
            zeros = Tensor(np.zeros(blocks.shape, np.float32), own_dtype)
            return Parameter(zeros, f"thor.{layer.weight.name}.{name}_inverse")

        self.a_inverses = ParameterTuple(inverse(layer, "a", layer.a) for layer in layers)
        self.g_inverses = ParameterTuple(inverse(layer, "g", layer.g) for layer in layers)
        self.scales = Parameter(np.zeros(len(layers), np.float32), "thor.scales")
        self.passed = sum(layer.one_sided for layer in layers)
        rest = layers[self.passed :]
        has_kernel = rest and tuned and dtype == ms.float32
        self.kernel = operators.precondition(len(rest)) if has_kernel else None
        runs = [len(list(run)) for _, run in itertools.groupby(x.weight.shape for x in rest)]
        self.groups = tuple(itertools.pairwise(itertools.accumulate(runs, initial=self.passed)))

    def construct(self, gradients: Tensors) -> Tensors:
        first = self.passed
        results = gradients[:first]
        if self.kernel is not None:
            tensors = gradients[first:] + self.a_inverses[first:] + self.g_inverses[first:]
            return results + tuple(self.kernel(self.scales[first:], *tensors))
        for start, stop in self.groups:
            products = _two_sided(
                ops.stack(gradients[start:stop]),
                ops.concat(self.a_inverses[start:stop]),
                ops.concat(self.g_inverses[start:stop]),
                self.scales[start:stop],
            )
            results = results + tuple(unstack(products))
        return results


def _two_sided(gradients: Tensor, a: Tensor, g: Tensor, scales: Tensor) -> Tensor:
    """Two batched products for all layers of one shape."""
    matrices = gradients.reshape(gradients.shape[0], gradients.shape[1], -1)
    peaks = ops.ones_like(scales)
    if a.dtype != ms.float32:  # brought to [-1, 1], so that half precision can't overflow
        peaks = ops.amax(ops.abs(matrices), (1, 2)) + 1e-30
        matrices = (matrices / peaks.reshape(-1, 1, 1)).to(a.dtype)
    products = times_blocks_transposed(times_blocks_transposed(matrices, a), g)
    scaled = products.to(ms.float32) * (scales * peaks).reshape(-1, 1, 1)
    return scaled.reshape(gradients.shape)


def times_blocks_transposed(matrices: Tensor, blocks: Tensor) -> Tensor:
    """(M · B)ᵀ for each matrix M and its symmetric, block-diagonal B."""
    layers, rows, columns = matrices.shape
    width = blocks.shape[-1]
    padded = pad_last_axis(matrices, blocks.shape[0] // layers * width - columns)
    parts = padded.transpose(0, 2, 1).reshape(-1, width, rows)
    return ops.bmm(blocks, parts).reshape(layers, -1, rows)[:, :columns]
