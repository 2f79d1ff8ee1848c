"""Published models with made-up weights, whose answers differ from input to input."""

import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from thorflow.layers.standard import Layers
from thorflow.models.family import build_network
from thorflow.records.model import Code, ModelSpec, Provenance
from thorflow.registry.versions import Registry
from thorflow.settings import ModelSettings, Preprocessing
from thorflow.storage.document import sha256

CLASSES = ("cat", "dog", "=1+1", "-", "a;b", 'say "é"')


def publish(store, name, spec, weights):
    data = safetensors.numpy.save({key: each.astype(np.float32) for key, each in weights.items()})
    folder = Path(tempfile.mkdtemp()) if "://" in str(store) else Path(store).parent
    (file := folder / f"{name}.safetensors").write_bytes(data)
    origin = Provenance(code=Code(version="0", commit=None, sha256=""), packages={})
    model = spec.with_weights(str(file), sha256(data))
    return Registry(str(store), name).publish(name, model, origin)


def resnet_weights(shapes, seed=0):
    random, weights = np.random.default_rng(seed), {}
    for name, shape in shapes.items():
        if len(shape) > 1:
            weights[name] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        elif name.endswith(("weight", "running_var")):
            weights[name] = random.uniform(0.5, 1.5, shape)
        else:
            weights[name] = random.normal(0, 0.2, shape)
    return weights


def publish_small(store, name="pets", seed=0, **preprocessing):
    network = build_network(ModelSettings(name="resnet20"), len(CLASSES), Layers())
    shapes = {parameter.name: parameter.shape for parameter in network.get_parameters()}
    spec = ModelSpec(
        model=ModelSettings(name="resnet20"),
        classes=CLASSES,
        preprocessing=Preprocessing(**{"size": 16, **preprocessing}),
    )
    return publish(store, name, spec, resnet_weights(shapes, seed))


def photo(seed, height=30, width=41):
    """A coloured gradient with noise, so that turning or cropping it changes the answer."""
    random = np.random.default_rng(seed)
    ramp = np.linspace(0, 1, width)[:, None] ** 2 * random.uniform(0, 200, 3)
    return (ramp + random.integers(0, 50, (height, width, 3))).astype(np.uint8)


def chances(prediction):
    return {each["label"]: each["probability"] for each in prediction["top"]}
