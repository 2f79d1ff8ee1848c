"""Photos in class folders, learnt by ridge regression on random features of their gradients."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from sklearn import metrics

from benchmarks.nights.kinds import Night
from benchmarks.nights.pipeline import Weights, weights_of
from thorflow.data.dataset import PreparedDataset
from thorflow.records.model import ModelRef, ModelSpec

_SIDE, _CELL, _DIRECTIONS = 32, 8, 9
_HIDDEN = 800
_RIDGE = 300


def describe(pixels: np.ndarray) -> np.ndarray:
    """For each cell of a grid, its mean colour and a histogram of its gradients."""
    cells = _SIDE // _CELL
    image = np.float32(Image.fromarray(pixels).resize((_SIDE, _SIDE))) / 255
    down, right = np.gradient(image.mean(2))
    direction = (np.arctan2(down, right) / np.pi * _DIRECTIONS).round().astype(int) % _DIRECTIONS
    line = np.arange(_SIDE) // _CELL
    bins = (line[:, None] * cells + line) * _DIRECTIONS + direction
    edges = np.bincount(bins.ravel(), np.hypot(down, right).ravel(), cells**2 * _DIRECTIONS)
    colours = image.reshape(cells, _CELL, cells, _CELL, 3).mean((1, 3))
    return np.float32([*np.sqrt(edges / (edges.mean() + 1e-6)), *colours.ravel()])


class Ridge:
    """The seed draws the features, so two nights differ as two trained networks do."""

    def __init__(self) -> None:
        self._described: dict[int, np.ndarray] = {}

    def fit(
        self,
        model: ModelSpec,
        dataset: PreparedDataset,
        start: Weights | None,
        effort: float,
        seed: int,
    ) -> Weights:
        random = np.random.default_rng(seed)
        inputs = self._inputs(dataset, "train")
        used = random.permutation(len(inputs))[: max(2, round(effort * len(inputs)))]
        inputs = inputs[used]
        width = inputs.shape[1]
        projection = random.normal(size=(width, _HIDDEN)) / width**0.5
        scaled = projection / (inputs.std(0)[:, None] + 1e-3)
        weights = {"mean": inputs.mean(0), "projection": np.float32(scaled)}
        hidden = _hidden(weights, inputs)
        targets = np.eye(len(model.classes), dtype=np.float32)[dataset.split("train").labels[used]]
        head = np.linalg.solve(hidden.T @ hidden + _RIDGE * np.eye(_HIDDEN), hidden.T @ targets)
        return weights | {"head": np.float32(head)}

    def outputs(self, model: ModelRef, dataset: PreparedDataset) -> np.ndarray:
        return np.float32(predict(model, self._inputs(dataset, "val")))

    def _inputs(self, dataset: PreparedDataset, split: str) -> np.ndarray:
        images = dataset.split(split)
        ids = dataset.samples(split).ids.tolist()
        for position, each in enumerate(ids):
            if each not in self._described:
                self._described[each] = describe(images.pixels(position))
        return np.array([self._described[each] for each in ids])


def predict(model: ModelRef, inputs: np.ndarray) -> np.ndarray:
    weights = weights_of(model)
    return (_hidden(weights, inputs) @ weights["head"]).argmax(1)


def _hidden(weights: Weights, inputs: np.ndarray) -> np.ndarray:
    return np.maximum((inputs - weights["mean"]) @ weights["projection"], 0)


class Photos:
    """The pool is all photos under a folder, each of the class that its own folder names."""

    warm_share = 0.0

    def __init__(self, data: Path, work: Path, truth: int, random: np.random.Generator) -> None:
        found = sorted(data.rglob("*.jpg"))
        files = [found[index] for index in random.permutation(len(found))]
        self._classes, labels = np.unique([file.parent.name for file in files], return_inverse=True)
        self._files = files[truth:]
        self.labels = labels[truth:]
        self._truth = self._classes[labels[:truth]]
        self._truth_inputs = np.array([describe(np.array(_open(file))) for file in files[:truth]])
        self._folder = work / "photos"
        self._written = set(self._folder.rglob("*.jpg"))
        self.learner = Ridge()

    def write(self, night: Night, number: int) -> dict[str, Any]:
        """Gives the night's settings."""
        splits = np.full(len(night.items), "")
        if night.own_split is not None:
            splits = np.where(night.own_split, "val", "train")
        prefix = "renamed-" if night.is_renamed else ""
        wanted = {
            self._folder / split / self._classes[label] / f"{prefix}{item}{form}.jpg": (item, form)
            for split, item, label, form in zip(
                splits, night.items, night.labels, night.forms, strict=True
            )
        }
        for path in self._written - wanted.keys():
            path.unlink()
        for folder in sorted(self._folder.glob("**/"), reverse=True):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
        for path in wanted.keys() - self._written:
            item, form = wanted[path]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_in_form(self._files[item], form))
        self._written = set(wanted)
        return {"data": {"source": str(self._folder)}}

    def true_score(self, model: ModelRef, metric: str) -> float:
        named = np.array(model.classes)[predict(model, self._truth_inputs)]
        if metric == "macro_recall":
            return metrics.balanced_accuracy_score(self._truth, named)
        return metrics.accuracy_score(self._truth, named)


def _open(file: Path) -> Image.Image:
    with Image.open(file) as image:
        return image.convert("RGB")


def _in_form(file: Path, form: str) -> bytes:
    if form in ("", "cut"):
        data = file.read_bytes()
        return data[: len(data) * 3 // 4] if form else data
    image = _open(file)
    if form == "units":
        image = ImageOps.invert(image)
    elif form == "degraded":
        image = image.filter(ImageFilter.GaussianBlur(image.width / _SIDE))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()
