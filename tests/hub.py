"""Made-up models in the cache of Hugging Face's client, which is told that it is offline."""

import json
import re

import numpy as np
import safetensors.numpy
from huggingface_hub import constants

COMMIT = "c0ffee" + "0" * 34
MEAN = [0.4, 0.5, 0.6]
TIMM = {
    "architecture": "resnet18",
    "pretrained_cfg": {"input_size": [3, 32, 32], "crop_pct": 0.95, "mean": MEAN, "std": [0.2] * 3},
}
TRANSFORMERS = {
    "model_type": "resnet",
    "layer_type": "basic",
    "depths": [2, 2, 2, 2],
    "id2label": {"0": "crane", "1": "cat", "2": "crane"},
}
PROCESSOR = {"size": {"shortest_edge": 64}, "image_mean": MEAN, "image_std": [0.2] * 3}


def use_cache(monkeypatch, folder):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def put(cache, repository, weights=None, **documents):
    root = cache / f"models--{repository.replace('/', '--')}"
    (root / "refs").mkdir(parents=True)
    (root / "refs/main").write_text(COMMIT)
    (snapshot := root / "snapshots" / COMMIT).mkdir(parents=True)
    for name, document in documents.items():
        (snapshot / f"{name}.json").write_text(json.dumps(document))
    if weights:
        safetensors.numpy.save_file(weights, snapshot / "model.safetensors")


def resnet18():
    """Random weights under torchvision's names, for three classes."""
    random, weights = np.random.default_rng(0), {}

    def add(conv, norm, shape):
        scale = np.float32(np.sqrt(1 / np.prod(shape[1:])))
        weights[f"{conv}.weight"] = random.standard_normal(shape, np.float32) * scale
        for part, value in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            weights[f"{norm}.{part}"] = np.full(shape[0], value, np.float32)

    add("conv1", "bn1", (64, 3, 7, 7))
    inputs = 64
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            add(f"{block}.conv1", f"{block}.bn1", (width, inputs, 3, 3))
            add(f"{block}.conv2", f"{block}.bn2", (width, width, 3, 3))
            if inputs != width:
                add(f"{block}.downsample.0", f"{block}.downsample.1", (width, inputs, 1, 1))
            inputs = width
    head = random.standard_normal((3, 512), np.float32)
    return weights | {"fc.weight": head, "fc.bias": np.zeros(3, np.float32)}


def as_in_transformers(name):
    *place, layer, kind = name.replace("downsample.", "downsample").split(".")
    if layer == "fc":
        return f"classifier.1.{kind}"
    part = "convolution" if re.fullmatch(r"conv.|downsample0", layer) else "normalization"
    if not place:
        return f"resnet.embedder.embedder.{part}.{kind}"
    inner = "shortcut" if "downsample" in layer else f"layer.{int(layer[-1]) - 1}"
    return f"resnet.encoder.stages.{int(place[0][-1]) - 1}.layers.{place[1]}.{inner}.{part}.{kind}"
