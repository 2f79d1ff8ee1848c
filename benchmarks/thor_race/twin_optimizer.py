"""Thorflow's `sgd`, `thor` and `thor_muon` in PyTorch. `agreement` holds them to the originals."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Plan = dict[str, Any]
BLOCK = 128
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
_LEAST_ROW = 0.05
_MUON_PATCHES = 4096
_MUON_NEW_SHARE = 0.7


def _in_blocks(x: Tensor) -> Tensor:
    """Cuts the last axis into blocks, padded with zeros."""
    if x.shape[-1] > BLOCK and x.shape[-1] % BLOCK:
        x = functional.pad(x, (0, -x.shape[-1] % BLOCK))
    return x.unflatten(-1, (-1, min(BLOCK, x.shape[-1])))


def _times_blocks(matrix: Tensor, blocks: Tensor) -> Tensor:
    product = _in_blocks(matrix).transpose(-2, -3) @ blocks
    return product.transpose(-2, -3).flatten(-2)[..., : matrix.shape[-1]]


def _moments(vectors: Tensor, ranks: int) -> Tensor:
    blocks = _in_blocks(vectors.float().reshape(ranks, -1, vectors.shape[-1])).transpose(1, 2)
    return blocks.mT @ blocks / blocks.shape[2]


def _inverse(moments: Tensor, damping: Tensor | float, dimension: int) -> tuple[Tensor, Tensor]:
    """The means over the ranks of the inverse, and of its largest entry."""
    identity = torch.eye(moments.shape[-1], device=moments.device)
    inverses = torch.linalg.inv_ex(moments + damping * identity).inverse
    diagonals = inverses.diagonal(dim1=-1, dim2=-2).flatten(1)[:, :dimension]
    return inverses.mean(0), diagonals.amax(1).mean()


def _length(slabs: Tensor) -> Tensor:
    return slabs.norm(dim=(-1, -2), keepdim=True).clamp_min(1e-30)


class Twin:
    """Its state changes in place, so that a CUDA graph can hold `step`."""

    def __init__(self, network: nn.Module, plan: Plan) -> None:
        self.plan = plan
        self.settings = plan["optimizer"]
        layers = [m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
        self.layers = [] if self.settings["name"] == "sgd" else layers
        self.hidden = layers[:-1] if self.settings["name"] == "thor_muon" else []
        self.alike = defaultdict(list)
        for layer in self.hidden:
            self.alike[layer.weight.shape].append(layer)
        orthogonal = {layer.weight for layer in self.hidden}
        self.others = [weight for weight in network.parameters() if weight not in orthogonal]
        self.velocities = [torch.zeros_like(weight) for weight in self.others]
        self.momenta = [
            torch.zeros_like(torch.stack([layer.weight for layer in group]).flatten(2))
            for group in self.alike.values()
        ]
        self.state: dict[tuple[nn.Module, str], Tensor] = {}

    def _keep(self, layer: nn.Module, name: str, value: Tensor) -> None:
        self.state.setdefault((layer, name), value.clone()).copy_(value)

    def _averaged(self, layer: nn.Module, name: str, moments: Tensor) -> Tensor:
        if self.hidden:
            moments = self.state.get((layer, name), moments).lerp(moments, _MUON_NEW_SHARE)
            self._keep(layer, name, moments)
        return moments

    @torch.no_grad()
    def refresh(self, layer: nn.Module, x: Tensor, dy: Tensor, damping: float) -> None:
        images = len(x)
        positions = dy[0, 0].numel()
        ranks = self.plan["ranks"]
        rows, columns = layer.weight.flatten(1).shape
        if self.hidden:
            x = x[: math.ceil(_MUON_PATCHES / positions)]
        if isinstance(layer, nn.Conv2d):
            (size, _), (stride, _) = layer.kernel_size, layer.stride
            x = functional.pad(x, (size // 2,) * 4).unfold(2, size, stride).unfold(3, size, stride)
            x = x.permute(0, 2, 3, 1, 4, 5).flatten(3)
        a = self._averaged(layer, "a", _moments(x, ranks))
        if layer in self.hidden:
            mean = a.diagonal(dim1=-1, dim2=-2).sum() / columns
            added = self.settings["muon"]["damping"] * mean.clamp_min(1e-12)
            a_inverse, a_max = _inverse(a, added, columns)
            return self._keep(layer, "a_inverse", a_inverse / a_max)
        g = self._averaged(layer, "g", _moments(dy.movedim(1, -1) * images, ranks))
        added = math.sqrt(damping / positions)
        a_inverse, a_max = _inverse(a, added, columns)
        g_inverse, g_max = _inverse(g, added, rows)
        # MindSpore's thor.py divides each inverse by its maximum, and multiplies by G's twice.
        excess = g_max / a_max if self.plan["as_mindspore"] else 1
        self._keep(layer, "excess", g_max / a_max)
        self._keep(layer, "a_inverse", a_inverse * excess / positions)
        self._keep(layer, "g_inverse", g_inverse)

    @torch.no_grad()
    def step(self, rate: Tensor) -> None:
        for group, momentum in zip(self.alike.values(), self.momenta, strict=True):
            self._orthogonal_step(group, momentum, rate)
        for layer in self.layers[len(self.hidden) :]:
            gradient = layer.weight.grad
            product = _times_blocks(gradient.flatten(1), self.state[layer, "a_inverse"])
            product = _times_blocks(product.T, self.state[layer, "g_inverse"]).T
            gradient.copy_(product.reshape(gradient.shape))
        gradients = [weight.grad for weight in self.others]
        momentum = self.settings["momentum"]
        torch._foreach_add_(gradients, self.others, alpha=self.settings["weight_decay"])
        torch._foreach_mul_(self.velocities, momentum)
        torch._foreach_add_(self.velocities, gradients)
        directions = self.velocities
        if self.settings["nesterov"]:
            directions = torch._foreach_add(gradients, self.velocities, alpha=momentum)
        torch._foreach_sub_(self.others, torch._foreach_mul(directions, rate))

    def _orthogonal_step(self, group: list[nn.Module], velocity: Tensor, rate: Tensor) -> None:
        muon = self.settings["muon"]
        gradient = torch.stack([layer.weight.grad for layer in group]).flatten(2)
        velocity.mul_(muon["momentum"]).add_(gradient)
        pushed = gradient.add_(velocity, alpha=muon["momentum"])
        inverses = torch.stack([self.state[layer, "a_inverse"] for layer in group])
        rows = min(muon["rows"], pushed.shape[1])
        weights = torch.stack([layer.weight for layer in group]).flatten(2)
        slabs, pushed, whitened = (
            x.reshape(-1, rows, x.shape[2])
            for x in (weights, pushed, _times_blocks(pushed, inverses))
        )
        gram = pushed @ whitened.mT
        gram /= gram.diagonal(dim1=1, dim2=2).sum(1).clamp_min(1e-30)[:, None, None]
        root = identity = torch.eye(rows, device=gram.device)
        linear, cubic, quintic = _NEWTON_SCHULZ
        for _ in range(5):
            factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic) + linear * identity
            root = factor @ root
            gram = factor @ gram @ factor
        direction = root @ whitened
        before = _length(slabs)
        least = _LEAST_ROW * math.sqrt(rows)
        share = rate * muon["trust_ratio"] * before.clamp_min(least)
        moved = slabs - direction / _length(direction) * share
        moved *= torch.where(before < least, 1, before / _length(moved))
        for layer, values in zip(group, moved.reshape(weights.shape), strict=True):
            layer.weight.copy_(values.reshape(layer.weight.shape))
