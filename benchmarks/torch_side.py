"""The PyTorch baseline: the same network, start, batches and schedule, channels-last.

It runs in a process of its own, which never loads MindSpore.
"""

import math
import resource
import time
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks.torch_muon import Muon
from benchmarks.torch_resnet import resnet
from thorflow.data.dataset import PreparedDataset, Split
from thorflow.data.loader import training_batches
from thorflow.data.order import SampleOrder
from thorflow.data.transforms import evaluation_batch
from thorflow.optim.schedules import rate_schedule, run_length
from thorflow.settings import Settings
from thorflow.training.jobs import DatasetRef

_kept: dict[str, Any] = {}


def _network(settings: Settings, classes: int) -> nn.Module:
    name = settings.model.name
    if name.startswith("resnet"):
        return resnet(name, classes, settings.seed)
    import timm  # Only these need it.

    return timm.create_model(name, num_classes=classes).to(memory_format=torch.channels_last)


class Step:
    def __init__(self, settings: Settings, classes: int, compiled: bool = False) -> None:
        self.network = _network(settings, classes)
        chosen = settings.optimizer
        weights = list(self.network.parameters())
        self.optimizers: list[torch.optim.Optimizer] = []
        if chosen.name == "muon":
            self.optimizers.append(Muon([w for w in weights if w.ndim == 4], chosen.muon))
            weights = [w for w in weights if w.ndim != 4]
        sgd = chosen.model_dump(include={"momentum", "nesterov", "weight_decay"})
        self.optimizers.append(torch.optim.SGD(weights, fused=True, **sgd))
        self.for_training = torch.compile(self.network) if compiled else self.network
        self.half = settings.train.precision == "bfloat16"
        # PyTorch spreads the smoothing over all classes, the true one included.
        self.smoothing = settings.train.label_smoothing * classes / (classes - 1)

    def logits(self, images: np.ndarray) -> torch.Tensor:
        network = self.for_training if self.network.training else self.network
        with torch.autocast("cpu", torch.bfloat16, enabled=self.half):
            return network(torch.from_numpy(images).permute(0, 3, 1, 2)).float()

    def __call__(self, images: np.ndarray, labels: np.ndarray, rate: float) -> None:
        self.network.zero_grad()
        truth = torch.from_numpy(labels).long()
        logits = self.logits(images)
        nn.functional.cross_entropy(logits, truth, label_smoothing=self.smoothing).backward()
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()

    def top1(self, split: Split, settings: Settings) -> float:
        self.network.eval()
        correct = 0
        for part in np.array_split(np.arange(len(split)), math.ceil(len(split) / 128)):
            images = evaluation_batch(map(split.pixels, part), settings.data.preprocessing)
            with torch.no_grad():
                correct += int((self.logits(images).argmax(1).numpy() == split.labels[part]).sum())
        self.network.train()
        return correct / len(split)


def start(settings: Settings, classes: int, compiled: bool) -> None:
    count, size = settings.train.batch_size, settings.data.preprocessing.size
    random = np.random.default_rng(0)
    _kept["step"] = step = Step(settings, classes)
    _kept["images"] = random.standard_normal((count, size, size, 3), np.float32)
    _kept["labels"] = random.integers(0, classes, count)
    torch._dynamo.config.recompile_limit = 64
    for module in step.network.modules():
        if compiled and type(module).__name__.endswith("Block"):  # Equal ones share their code.
            module.compile(dynamic=False)


def measure(steps: int, forward: bool = False) -> dict[str, float]:
    step = _kept["step"]
    step.network.train(not forward)
    began = time.perf_counter()
    for _ in range(steps):
        if forward:
            with torch.no_grad():
                step.logits(_kept["images"])
        else:
            step(_kept["images"], _kept["labels"], 1e-4)
    seconds = (time.perf_counter() - began) / steps
    return {"seconds": seconds, "peak_kib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}


def train(settings: Settings, reference: DatasetRef, curve: bool, compiled: bool) -> dict[str, Any]:
    dataset = PreparedDataset(reference.store, reference.fingerprint)
    split, test = dataset.split("train"), dataset.split("val")
    order = SampleOrder(len(split), settings.train.batch_size, settings.seed)
    length = run_length(settings, order)
    steps, rate = length.steps, rate_schedule(settings.optimizer.rate, length)
    step, points, seconds = Step(settings, len(dataset.classes), compiled), [], 0.0
    began = time.perf_counter()
    for index, batch in enumerate(
        training_batches(split, order, settings.data, range(steps), 0, 1)
    ):
        step(*batch, rate(index))
        if index + 1 == steps or (curve and (index + 1) % settings.checkpoint.every_steps == 0):
            seconds += time.perf_counter() - began
            points.append((seconds, step.top1(test, settings)))
            began = time.perf_counter()
    return {"top1": points[-1][1], "seconds": seconds, "steps": steps, "curve": points}


@torch.no_grad()
def hub_logits(repository: str, inputs: np.ndarray, head: np.ndarray | None) -> np.ndarray:
    """A network without a head gets this one, on its class token and its patches' mean."""
    import timm
    import transformers

    images = torch.from_numpy(inputs).permute(0, 3, 1, 2)
    if repository.startswith("timm/"):
        network = timm.create_model(f"hf-hub:{repository}", pretrained=True).eval()
        if head is None:
            return network(images).numpy()
        tokens = network.forward_features(images)
    elif head is None:
        network = transformers.AutoModelForImageClassification.from_pretrained(repository)
        return network(images).logits.numpy()
    else:
        tokens = transformers.AutoModel.from_pretrained(repository)(images).last_hidden_state
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy() @ head.T
