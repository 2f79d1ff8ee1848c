"""Our convolutions against oneDNN's, for each kind of layer, with both gradients."""

import ctypes
import time
from functools import partial

import numpy as np

from benchmarks.kernel_call import call_kernel
from benchmarks.machine import processor_name
from benchmarks.steps import medians
from thorflow.layers.kernels.build import has_bfloat16, library
from thorflow.layers.kernels.processor import ForOneDnn, Kind, use_onednn

# Images, side, channels, filters, size and stride: from ResNet-20, ResNet-50, ConvNeXt-T and ViT-S.
LAYERS = {
    "Pointwise": [(8, 56, 64, 256, 1, 1), (8, 14, 1024, 256, 1, 1), (8, 7, 512, 2048, 1, 1)],
    "Linear": [(8, 56, 96, 384, 1, 1), (8, 16, 384, 1536, 1, 1), (8, 7, 3072, 768, 1, 1)],
    "3×3": [(128, 32, 16, 16, 3, 1), (8, 56, 64, 64, 3, 1), (8, 14, 256, 256, 3, 1),
            (8, 7, 512, 512, 3, 1)],
    "Strided": [(8, 224, 3, 64, 7, 2), (8, 56, 128, 128, 3, 2), (8, 14, 512, 512, 3, 2)],
}  # fmt: skip


def layer_seconds(layer: tuple[int, ...], half: bool) -> dict[str, float]:
    images, side, channels, filters, size, stride = layer
    normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    inputs = normal((images, side, side, channels)), normal((filters, channels, size, size))
    inputs += (normal(filters),)
    gradients = [np.empty_like(each) for each in inputs]
    settings = np.array([size, stride, half], np.int32)
    y = normal((images, side // stride, side // stride, filters))
    kernels = ctypes.CDLL(str(library()))

    def seconds(kinds: Kind) -> float:
        use_onednn(library(), ForOneDnn(kinds, kinds))
        began = time.perf_counter()
        call_kernel(kernels, "Linear", *inputs, settings, y)
        call_kernel(kernels, "LinearGradient", *inputs, settings, y, *gradients)
        return time.perf_counter() - began

    return medians(9, ours=partial(seconds, Kind.NONE), onednn=partial(seconds, Kind.ALL))


def main() -> None:
    print(f"{processor_name()}. oneDNN's time over ours, for each shape:")
    for precision in ("float32", "bfloat16") if has_bfloat16() else ("float32",):
        for kind, layers in LAYERS.items():
            times = [layer_seconds(layer, precision == "bfloat16") for layer in layers]
            cells = [
                f"{t['onednn'] / t['ours']:.2f} (ours {1e3 * t['ours']:.1f} ms)" for t in times
            ]
            print(f"{kind}, {precision}: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
