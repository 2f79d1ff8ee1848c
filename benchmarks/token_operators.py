"""The kernels of ConvNeXt and of transformers against PyTorch's values and gradients."""

import ctypes
from types import SimpleNamespace

import numpy as np
import torch

from benchmarks.kernel_call import call_kernel
from tests.layers.token_cases import cases, run
from thorflow.layers.kernels.build import library

TORCH = SimpleNamespace(
    erf=torch.erf,
    exp=torch.exp,
    tanh=torch.tanh,
    einsum=torch.einsum,
    pad=lambda x, size: torch.nn.functional.pad(x, (0, 0, size, size, size, size)),
)
SHAPES = [((1, 1, 1), 16, 3), ((3, 7, 5), 48, 5), ((2, 13, 17), 80, 7), ((1, 1, 257), 64, 7)]


def call(name: str, inputs: list, shapes: list, _: int) -> list[np.ndarray]:
    outputs = [np.empty(shape, np.float32) for shape in shapes]
    tensors = [np.asarray(x, np.int32 if isinstance(x, list) else np.float32) for x in inputs]
    call_kernel(ctypes.CDLL(str(library())), name, *tensors, *outputs)
    return outputs


def main() -> None:
    random = np.random.default_rng(0)
    for half in (False, True):
        worst: dict[str, float] = {}
        for case in (case for shape in SHAPES for case in cases(*shape, half)):
            inputs = [random.normal(size=shape) for shape in case.shapes]
            tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
            y = case.formula(TORCH, *tensors)
            dy = random.normal(size=y.shape)
            theirs = y.detach(), *torch.autograd.grad(y, tensors, torch.tensor(dy))
            found, gradients = run(call, case, inputs, dy, 0)
            for ours, expected in zip((found, *gradients), theirs, strict=True):
                error = np.abs(ours - expected.numpy()).max() / max(1, expected.abs().max().item())
                worst[case.kernel] = max(worst.get(case.kernel, 0), error)
        errors = ", ".join(f"{name} {error:.0e}" for name, error in worst.items())
        print(f"{'bfloat16' if half else 'float32'}, the largest relative error: {errors}")


if __name__ == "__main__":
    main()
