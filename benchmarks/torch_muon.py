"""Muon in PyTorch, with the same step as Thorflow's. PyTorch's own takes no filter banks."""

import itertools

import torch

from thorflow.settings import MuonOptions

ITERATIONS = 5
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315


class Muon(torch.optim.Optimizer):
    """Layers of one shape share their products."""

    def __init__(self, weights: list[torch.nn.Parameter], options: MuonOptions) -> None:
        super().__init__(weights, {"lr": 0.0})
        self.options = options
        by_shape = itertools.groupby(sorted(weights, key=torch.Tensor.size), torch.Tensor.size)
        self.groups = [list(group) for _, group in by_shape]
        self.velocities = [torch.zeros_like(torch.stack(g).flatten(2)) for g in self.groups]

    @torch.no_grad()
    def step(self) -> None:
        share = self.param_groups[0]["lr"] * self.options.trust_ratio
        for group, velocity in zip(self.groups, self.velocities, strict=True):
            gradient = torch.stack([weight.grad for weight in group]).flatten(2)
            velocity.mul_(self.options.momentum).add_(gradient)
            direction = _orthogonal(gradient.add_(velocity, alpha=self.options.momentum))
            weights = torch.stack(group).flatten(2)
            length = _length(weights)
            weights -= direction * (share * length / _length(direction))
            weights *= length / _length(weights)
            for weight, moved in zip(group, weights, strict=True):
                weight.copy_(moved.view(weight.shape))


def _orthogonal(matrices: torch.Tensor) -> torch.Tensor:
    x = matrices / _length(matrices)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC), x, beta=LINEAR
        )
    return x


def _length(matrices: torch.Tensor) -> torch.Tensor:
    return matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-30)
