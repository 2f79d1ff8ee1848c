"""Compiles, inside a rank, the graphs that an accelerator would run."""

import mindspore as ms
import numpy as np
from mindspore import Tensor

from thorflow.layers.choice import choose_layers
from thorflow.models.choice import build_network
from thorflow.models.resnet import network as resnet
from thorflow.optim import newton_schulz
from thorflow.optim.schedules import RunLength
from thorflow.settings import Settings
from thorflow.workloads.classification.training import build_step


def compile_all(job):
    # ResNet-50's kinds of layer, with fewer of each.
    resnet.DESIGNS["resnet50"] = resnet.Design(resnet.Bottleneck, (1, 1, 1))
    images, labels = Tensor(np.ones((2, 16, 16, 3), np.float32)), Tensor(np.ones(2, np.int32))
    for content in job["settings"]:
        settings = Settings.model_validate(content)
        step = build_step(settings, 3, RunLength(10, 10))
        for _ in range(2):
            step(images, labels)
    network = build_network(settings.model, 3, choose_layers("standard", "float32"))
    ms.jit(network.set_train(False))(images)
    blocks = Tensor(np.ones((2, 4, 4), np.float32))
    ms.jit(newton_schulz.step)(blocks, blocks, 1.5)
    ms.jit(newton_schulz.residuals)(blocks, blocks, blocks)
