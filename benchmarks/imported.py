"""Compares an imported ResNet-50 with the same safetensors in PyTorch."""

import argparse
import json
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image

from benchmarks.baseline import Torch
from thorflow.cluster.launch import call_on_ranks
from thorflow.data.images import read_image
from thorflow.data.transforms import evaluation_batch
from thorflow.records.model import ModelRef
from thorflow.registry.versions import resolve_model


def our_logits(job: dict) -> list[list[float]]:
    from thorflow.registry.trained import stored_weights
    from thorflow.workloads.classification.classifier import Classifier

    model = ModelRef.model_validate(job["model"])
    classifier = Classifier(model, 1).load(stored_weights(model))
    inputs = (evaluation_batch([read_image(file)], model.preprocessing) for file in job["files"])
    return [classifier.logits(batch)[0].tolist() for batch in inputs]


def torchvision_s_input(file: str, model: ModelRef) -> np.ndarray:
    """Resize, then CenterCrop."""
    image, settings = Image.open(file).convert("RGB"), model.preprocessing
    scale = int(settings.size / settings.crop_share) / min(image.size)
    image = image.resize(
        [int(side * scale + 1e-6) for side in image.size], Image.Resampling.BILINEAR
    )
    left, top = (round((side - settings.size) / 2) for side in image.size)
    pixels = np.asarray(image.crop((left, top, left + settings.size, top + settings.size))) / 255
    return ((pixels - settings.mean) / settings.std).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.imported", description=__doc__)
    parser.add_argument("model", help="the imported model, with ImageNet's synsets as its classes")
    parser.add_argument("weights", help="the file that it was imported from")
    parser.add_argument("images", type=Path, help="a folder of files named SYNSET_*.JPEG")
    parser.add_argument("--store", default="thorflow-store")
    arguments = parser.parse_args()
    model = resolve_model(arguments.model, arguments.store).ref
    files = sorted(map(str, arguments.images.resolve().glob("*.JPEG")))
    labels = [model.classes.index(Path(file).name.partition("_")[0]) for file in files]

    job = {"model": model.model_dump(), "files": files}
    (ours,) = np.array(call_on_ranks("benchmarks.imported:our_logits", job, 1))
    weights = safetensors.numpy.load_file(arguments.weights)
    same = evaluation_batch(map(read_image, files[:16]), model.preprocessing)
    own = np.stack([torchvision_s_input(file, model) for file in files])
    with Torch() as torch:
        on_same, on_own = (torch.call("resnet50_logits", weights, inputs) for inputs in (same, own))
    result = {
        "largest_difference": np.abs(ours[: len(same)] - on_same).max(),
        "top1": np.mean(ours.argmax(1) == labels),
        "torch_top1": np.mean(on_own.argmax(1) == labels),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
