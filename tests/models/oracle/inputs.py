"""The weights and images that both sides get. They depend on nothing but names and shapes."""

import math
import zlib

import numpy as np

NETWORKS = ("resnet18", "resnet50")
CLASSES = 6


def _normal(name, shape):
    # Unlike a Generator's, this stream is the same in every NumPy.
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)


def images():
    """Channels first. Each stride meets an odd side and an even one."""
    return _normal("images", (2, 3, 65, 64)).astype(np.float32)


def weight(name, shape):
    values = _normal(name, shape)
    if len(shape) > 1:
        values /= math.sqrt(math.prod(shape[1:]))
    elif name.endswith(("weight", "running_var")):
        values = np.exp(values / 4)
    else:
        values /= 4
    return values.astype(np.float32)
