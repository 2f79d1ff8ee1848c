"""Writes logits.json with torchvision's ResNets: python -m tests.models.oracle.write_logits"""

import json
from importlib import metadata
from pathlib import Path

import torch
import torchvision

from tests.models.oracle.inputs import CLASSES, NETWORKS, images, weight


@torch.no_grad()
def logits_of(name):
    network = torchvision.models.get_model(name, num_classes=CLASSES).double()
    for key, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.from_numpy(weight(key, tuple(tensor.shape))))
    inputs = torch.from_numpy(images()).double()
    # In this order, since training changes the running statistics.
    return {
        "inference": network.eval()(inputs).numpy().round(6).tolist(),
        "training": network.train()(inputs).numpy().round(6).tolist(),
    }


if __name__ == "__main__":
    made_with = {package: metadata.version(package) for package in ("torch", "torchvision")}
    content = {"made_with": made_with, **{name: logits_of(name) for name in NETWORKS}}
    Path(__file__).with_name("logits.json").write_text(json.dumps(content) + "\n")
