"""Runs plans on a GPU. It needs PyTorch and Pillow, and neither Thorflow nor MindSpore.

python -m benchmarks.thor_race.twin CIFAR10 PLANS.json RESULTS.json [NAME ...]
"""

import json
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.thor_race.twin_optimizer import Plan, Twin
from benchmarks.torch_resnet import Block, resnet

Data = tuple[Tensor, Tensor]
SHIFT = 4
_STEPS_BEFORE_CAPTURE = 3


def network_of(plan: Plan) -> nn.Module:
    network = resnet("resnet50", 10, plan["seed"])
    torch.manual_seed(plan["seed"])
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out")
        if isinstance(module, nn.BatchNorm2d):
            module.eps = plan["model"]["batch_norm_epsilon"]
        if isinstance(module, Block):
            nn.init.zeros_(module.branch[-1].weight)
    if not plan["model"]["head_bias"]:
        network[-1].bias = None
    return network


def take_step(
    network: nn.Module, twin: Twin, batch: Data, rate: Tensor, damping: float | None = None
) -> Tensor:
    """With a `damping`, it refreshes."""

    def watch(layer: nn.Module, inputs: tuple[Tensor], y: Tensor) -> None:
        y.register_hook(lambda dy: twin.refresh(layer, inputs[0], dy, damping))

    hooks = [layer.register_forward_hook(watch) for layer in twin.layers if damping]
    network.zero_grad()
    with torch.autocast("cuda", torch.bfloat16, enabled=rate.is_cuda, cache_enabled=False):
        logits = network(batch[0]).float()
    # PyTorch spreads the smoothing over all classes, the true one included.
    loss = functional.cross_entropy(logits, batch[1], label_smoothing=0.1 * 10 / 9)
    loss.backward()
    twin.step(rate)
    for hook in hooks:
        hook.remove()
    return loss.detach()


def read_split(folder: Path) -> Data:
    files = sorted(folder.glob("*/*"))
    classes = sorted({file.parent.name for file in files})
    pixels = torch.from_numpy(np.stack([Image.open(file).convert("RGB") for file in files])).cuda()
    labels = torch.tensor([classes.index(file.parent.name) for file in files]).cuda()
    return ((pixels / 255 - 0.47) / 0.25).bfloat16(), labels


def augmented(data: Data, generator: torch.Generator) -> Data:
    """An epoch: shuffled, shifted and mirrored."""
    images, labels = data
    count, side = images.shape[:2]
    on_gpu: dict[str, Any] = {"generator": generator, "device": "cuda"}
    order = torch.randperm(count, **on_gpu)
    corners = torch.randint(2 * SHIFT + 1, (2, count, 1), **on_gpu)
    rows, columns = corners + torch.arange(side, device="cuda")
    columns = torch.where(torch.rand(count, 1, **on_gpu) < 0.5, columns.flip(1), columns)
    padded = functional.pad(images, (0, 0, *(SHIFT,) * 4))
    moved = padded[order[:, None, None], rows[:, :, None], columns[:, None, :]]
    return moved.permute(0, 3, 1, 2), labels[order]


@torch.no_grad()
def top1(network: nn.Module, test: Data) -> Tensor:
    with torch.autocast("cuda", torch.bfloat16):
        logits = [network.eval()(part.permute(0, 3, 1, 2)) for part in test[0].split(5000)]
    network.train()
    return (torch.cat(logits).argmax(1) == test[1]).float().mean()


def run(plan: Plan, train: Data, test: Data, curve: list[tuple[int, Tensor]]) -> Iterator[None]:
    """It yields after each step, so that several runs can fill the GPU."""
    network = network_of(plan).cuda()
    twin = Twin(network, plan)
    generator = torch.Generator("cuda").manual_seed(plan["seed"])
    size = plan["batch_size"]
    per_epoch = len(train[1]) // size
    rate = torch.zeros((), device="cuda")
    batch = train[0][:size].permute(0, 3, 1, 2).clone(), train[1][:size].clone()
    graph = None
    for step, value in enumerate(plan["rates"]):
        if not (first := step % per_epoch * size):
            epoch = augmented(train, generator)
        for kept, values in zip(batch, epoch, strict=True):
            kept.copy_(values[first : first + size])
        rate.fill_(value)
        damping = plan["refreshes"].get(str(step))
        if damping or step < _STEPS_BEFORE_CAPTURE:
            take_step(network, twin, batch, rate, damping)
        else:
            if graph is None:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                    take_step(network, twin, batch, rate)
            graph.replay()
        if (step + 1) % per_epoch == 0:
            curve.append((step + 1, top1(network, test)))
        yield


def main(cifar: str, plans_file: str, results_file: str, *names: str) -> None:
    torch.backends.cuda.matmul.allow_tf32 = True
    plans = json.loads(Path(plans_file).read_text())
    data = read_split(Path(cifar, "train")), read_split(Path(cifar, "test"))
    torch.cuda.synchronize()
    chosen = [name for name in plans if any(fnmatch(name, each) for each in names or "*")]
    curves: dict[str, list[tuple[int, Tensor]]] = {name: [] for name in chosen}
    runs = {name: (run(plans[name], *data, curves[name]), torch.cuda.Stream()) for name in chosen}
    while runs:
        for _ in range(1000):
            for name, (steps, stream) in list(runs.items()):
                with torch.cuda.stream(stream):
                    if next(steps, "ended"):
                        del runs[name]
        torch.cuda.synchronize()
        results = {name: [(s, round(float(x), 4)) for s, x in curves[name]] for name in curves}
        Path(results_file).write_text(json.dumps(results))
        print({name: curve[-1] for name, curve in results.items()}, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
