"""Calls a tuned kernel on NumPy arrays, without MindSpore."""

import ctypes

import numpy as np


def call_kernel(kernels: ctypes.CDLL, name: str, *tensors: np.ndarray) -> None:
    """As MindSpore does: the inputs, and then the outputs."""
    shapes = [np.array(tensor.shape, np.int64) for tensor in tensors]
    pointers = ctypes.c_void_p * len(tensors)
    getattr(kernels, name)(
        len(tensors),
        pointers(*(tensor.ctypes.data for tensor in tensors)),
        (ctypes.c_int * len(tensors))(*(tensor.ndim for tensor in tensors)),
        pointers(*(shape.ctypes.data for shape in shapes)),
        *(None, None, None),
    )
