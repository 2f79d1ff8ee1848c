"""Compares the logits of imported networks with those that timm or Transformers give."""

import argparse
from pathlib import Path

import numpy as np
import safetensors.numpy

from benchmarks.baseline import Torch
from thorflow.cluster.calls import call, keep_ranks
from thorflow.data.images import read_image
from thorflow.data.transforms import evaluation_batch
from thorflow.models.family import family_of
from thorflow.models.importer import fetch_once
from thorflow.records.model import ModelRef
from thorflow.registry.trained import stored_weights
from thorflow.settings.hub import HubName
from thorflow.workloads.jobs import ONE_CPU

NETWORKS = (
    "timm/resnet50.a1_in1k",
    "timm/convnext_tiny.in12k_ft_in1k",
    "timm/vit_small_patch14_dinov2.lvd142m",
    "facebook/dinov2-small",
    "google/vit-base-patch16-224",
)


def our_logits(job: dict) -> list[list[float]]:
    from thorflow.workloads.classification.classifier import Classifier

    model = ModelRef.model_validate(job["model"])
    given = safetensors.numpy.load_file(job["file"])
    inputs = given.pop("inputs")
    return Classifier(model, len(inputs)).load(given).logits(inputs).tolist()


def difference(repository: str, files: list[Path], work: Path) -> float:
    model = fetch_once(HubName(repository, None), str(work / "store")).ref
    inputs = evaluation_batch(map(read_image, map(str, files)), model.image_input)
    weights = dict(stored_weights(model))
    head = f"{family_of(model.model.name).head}.weight"
    has_head = weights[head].any()
    if not has_head:
        random = np.random.default_rng(0).standard_normal(weights[head].shape, np.float32)
        weights[head] = random / np.float32(random.shape[1] ** 0.5)
    safetensors.numpy.save_file(weights | {"inputs": inputs}, file := work / "given")
    job = {"model": model.model_dump(), "file": str(file)}
    (ours,) = call(ONE_CPU, "benchmarks.imported:our_logits", job)
    with Torch() as torch:
        theirs = torch.call("hub_logits", repository, inputs, None if has_head else weights[head])
    return float(np.abs(ours - theirs).max())


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.imported", description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of photos, of which two are used")
    parser.add_argument("--work", type=Path, default=Path("benchmark-results"))
    arguments = parser.parse_args()
    files = sorted(arguments.images.resolve().glob("*.[Jj]*[Gg]"))[:2]
    with keep_ranks():
        for repository in NETWORKS:
            found = difference(repository, files, arguments.work.resolve())
            print(f"{repository}: the logits differ by at most {found:.1e}", flush=True)


if __name__ == "__main__":
    main()
