"""Which samples a step takes. It depends on the seed and the step, never on ranks or workers."""

import functools
from dataclasses import dataclass

import numpy as np

DRAWS = 32  # random numbers set aside for each sample's augmentation


@dataclass(frozen=True)
class SampleOrder:
    """Each epoch is a new shuffle, cut into whole batches; the remainder sits that epoch out."""

    samples: int
    batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return self.samples // self.batch_size

    def take(self, step: int, rank: int = 0, ranks: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """A rank's part of a batch: sample indices, and a row of uniform numbers for each."""
        epoch, batch = divmod(step, self.steps_per_epoch)
        count = self.batch_size // ranks
        position = batch * self.batch_size + rank * count
        stream = np.random.PCG64([self.seed, epoch, 1])
        stream.advance(position * DRAWS)
        indices = _shuffle(self.samples, self.seed, epoch)[position : position + count]
        return indices, np.random.Generator(stream).random((count, DRAWS))


@functools.lru_cache(2)
def _shuffle(samples: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 0]).permutation(samples)
