"""Linear probes on frozen DINOv2-S and ConvNeXt-T, and ConvNeXt's last stage from that head.

It runs in an interpreter that has timm: python peers.py SOURCE OPTIONS_AS_JSON. The source has
train and val folders, or is a CSV file with a file first, a split last and labels between.
"""

import copy
import csv
import json
import sys
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn import linear_model, metrics
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision import datasets, transforms

CONVNEXT = "convnext_tiny.in12k_ft_in1k"
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
SIZE = 224
BATCH = 32
EPOCHS = 4
RATE = 2e-4
SPLITS = ("train", "val")


def fast() -> torch.autocast:
    return torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported())


def read(source: Path, split: str) -> tuple[list, np.ndarray]:
    if source.is_dir():
        files, labels = zip(*datasets.ImageFolder(source / split).samples, strict=True)
        return list(files), np.array(labels)
    rows = [row for row in csv.reader(source.open()) if row[-1] == split]
    return [source.parent / row[0] for row in rows], np.array([row[1:-1] for row in rows], float)


@torch.no_grad()
def through(network: torch.nn.Module, files: list) -> torch.Tensor:
    prepare = transforms.Compose(
        [
            transforms.Resize((SIZE, SIZE), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )
    results = []
    for start in range(0, len(files), BATCH):
        images = [prepare(Image.open(file).convert("RGB")) for file in files[start : start + BATCH]]
        with fast():
            results.append(network(torch.stack(images).to(memory_format=torch.channels_last)))
    return torch.cat(results)


@torch.no_grad()
def on_activations(network: torch.nn.Module, activations: torch.Tensor) -> np.ndarray:
    with fast():
        return torch.cat([network(part) for part in activations.split(BATCH)]).float().numpy()


def probe(features: list[np.ndarray], labels: list[np.ndarray]) -> tuple[Pipeline, dict]:
    """Its penalty is chosen by cross-validation."""
    logistic = linear_model.LogisticRegressionCV(
        Cs=[0.001, 0.01, 0.1, 1], cv=3, class_weight="balanced", scoring="neg_log_loss"
    )
    if labels[0].ndim == 1:
        head, name = logistic, "macro_recall"
    elif labels[0].shape[1] > 1:
        head, name = OneVsRestClassifier(logistic), "macro_f1"
    else:
        head, name = linear_model.RidgeCV(np.geomspace(1, 10_000, 9)), "mae"
    fitted = make_pipeline(StandardScaler(), head).fit(features[0], labels[0])
    score = {
        "macro_recall": metrics.balanced_accuracy_score,
        "macro_f1": lambda truth, named: metrics.f1_score(truth, named, average="macro"),
        "mae": metrics.mean_absolute_error,
    }[name]
    return fitted, {name: round(score(labels[1], fitted.predict(features[1])), 4)}


def last_stage(
    top: torch.nn.Module, fitted: Pipeline, activations: list, labels: list, seed: int
) -> float:
    torch.manual_seed(seed)
    scaler, head = fitted[0], fitted[1]
    weight = head.coef_ / scaler.scale_
    bias = head.intercept_ - weight @ scaler.mean_
    if len(weight) == 1:
        weight, bias = np.vstack([-weight, weight]) / 2, np.append(-bias, bias) / 2
    last = torch.nn.Linear(*weight.shape[::-1])
    last.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    network = torch.nn.Sequential(copy.deepcopy(top), last)
    truth = torch.tensor(labels[0])
    loss = torch.nn.CrossEntropyLoss(1 / torch.bincount(truth))
    batches = [at for _ in range(EPOCHS) for at in torch.randperm(len(truth)).split(BATCH)]
    optimizer = torch.optim.AdamW(network.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, len(batches), pct_start=0.1)
    for at in batches:
        with fast():
            logits = network(activations[0][at])
        optimizer.zero_grad()
        loss(logits.float(), truth[at]).backward()
        optimizer.step()
        schedule.step()
    named = on_activations(network, activations[1]).argmax(1)
    return round(metrics.balanced_accuracy_score(labels[1], named), 4)


def main(source: Path, seeds: list[int]) -> dict:
    files, labels = zip(*(read(source, split) for split in SPLITS), strict=True)
    dinov2 = timm.create_model(DINOV2, pretrained=True, img_size=SIZE).eval()
    convnext = timm.create_model(CONVNEXT, pretrained=True, num_classes=0).eval()
    convnext = convnext.to(memory_format=torch.channels_last)

    began = time.perf_counter()
    scores = probe([through(dinov2, each).float().numpy() for each in files], labels)[1]
    results = {"DINOv2 probe": [scores | {"seconds": round(time.perf_counter() - began, 1)}]}

    began = time.perf_counter()
    bottom = torch.nn.Sequential(convnext.stem, *convnext.stages[:-1])
    top = torch.nn.Sequential(convnext.stages[-1], convnext.head)
    activations = [through(bottom, each) for each in files]
    fitted, scores = probe([on_activations(top, each) for each in activations], labels)
    frozen = time.perf_counter() - began
    results["ConvNeXt probe"] = [scores | {"seconds": round(frozen, 1)}]
    for seed in seeds if source.is_dir() else ():
        began = time.perf_counter()
        recall = last_stage(top, fitted, activations, labels, seed)
        seconds = round(frozen + time.perf_counter() - began, 1)
        results.setdefault("Last stage", []).append({"macro_recall": recall, "seconds": seconds})
    return results


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]), **json.loads(sys.argv[2]))))
