"""Which samples a step takes. It depends on the seed and the step, never on ranks or workers."""

import functools
from dataclasses import dataclass

import numpy as np

from thorflow.settings import DataSettings

DRAWS = 32  # random numbers set aside for each sample's augmentation
BLOCK = 4096


@dataclass(frozen=True, eq=False)
class SampleOrder:
    """Each epoch is a new shuffle, cut into whole batches; the remainder sits that epoch out.

    Blocks of neighbours are dealt into windows, and each window is shuffled, so that a stretch of
    steps needs only a window's shards. The samples are stored in a random order already.
    """

    samples: int
    batch_size: int
    seed: int
    window: int = DataSettings().shuffle_window
    weights: np.ndarray | None = None
    """With these, an epoch holds each sample about that many times. Their mean must be 1."""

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
        indices = _shuffle(self, epoch)[0][position : position + count]
        return indices, np.random.Generator(stream).random((count, DRAWS))

    def next_window(self, step: int) -> tuple[int, np.ndarray]:
        """The samples of the window after this step's, and where in the run it begins."""
        epoch, batch = divmod(step, self.steps_per_epoch)
        starts = _shuffle(self, epoch)[1]
        following = int(np.searchsorted(starts, batch * self.batch_size, "right"))
        if following == len(starts) - 1:
            epoch = epoch + 1
            following = 0
        indices, starts = _shuffle(self, epoch)
        start, end = starts[following : following + 2].tolist()
        return epoch * self.samples + start, indices[start:end]


@functools.lru_cache(3)
def _shuffle(order: SampleOrder, epoch: int) -> tuple[np.ndarray, np.ndarray]:
    """The samples in order, and the windows' bounds."""
    random = np.random.default_rng([order.seed, epoch, 0])
    samples = np.arange(order.samples) if order.weights is None else _drawn(order.weights, random)
    if order.samples <= order.window:
        return random.permutation(samples), np.array([0, order.samples])
    blocks = np.split(samples, range(BLOCK, order.samples, BLOCK))
    deals = np.array_split(random.permutation(len(blocks)), -(-order.samples // order.window))
    windows = [random.permutation(np.concatenate([blocks[n] for n in deal])) for deal in deals]
    return np.concatenate(windows), np.cumsum([0, *map(len, windows)])


def _drawn(weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Systematic sampling, sorted. Each sample comes as often as its weight, rounded up or down."""
    line = random.permutation(len(weights))
    marks = random.random() + np.arange(len(weights))
    places = np.searchsorted(np.cumsum(weights[line])[:-1], marks, "right")
    return np.sort(line[places])
