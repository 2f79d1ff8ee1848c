"""ConvNeXt and the transformers with each kind of layer, and fewer and narrower ones."""

import numpy as np

from thorflow.models.families import convnext, vit
from thorflow.tensors.parameters import overwrite

SMALL = {
    "convnext_tiny": (convnext, convnext.Stages((1, 1, 1, 1), (16, 32, 48, 64))),
    "vit_small_patch14_dinov2": (vit, vit.Transformer(64, 14, 3, True, depth=4)),
    "vit_small_patch16_224": (vit, vit.Transformer(128, 16, 2, False, depth=4)),
}


def shrink(put=dict.__setitem__):
    for name, (family, design) in SMALL.items():
        put(family.DESIGNS, name, design)


def randomized(network):
    """Also the biases and scales, so that none hides a fault."""
    network.initialize(seed=0)
    random = np.random.default_rng(1)
    for weight in network.trainable_params():
        if weight.ndim in (1, 3):
            overwrite(weight, weight.asnumpy() + random.normal(0, 0.3, weight.shape).astype("f4"))
    return network
