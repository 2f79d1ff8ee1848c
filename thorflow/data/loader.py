"""Prepares batches on other threads, ahead of the step that needs them."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from thorflow.data.dataset import Split
from thorflow.data.order import SampleOrder
from thorflow.data.transforms import training_batch
from thorflow.distributed.plan import usable_cores
from thorflow.settings import DataSettings

Key = TypeVar("Key")
Value = TypeVar("Value")
Batch = tuple[np.ndarray, np.ndarray]

MOST_WORKERS = 16


def ahead(make: Callable[[Key], Value], keys: Iterable[Key]) -> Generator[Value, None, None]:
    """`make` of each key, in order, with a bounded number made in advance."""
    workers = min(MOST_WORKERS, usable_cores())
    remaining = iter(keys)
    with ThreadPoolExecutor(workers) as pool:
        pending = deque(pool.submit(make, key) for key in itertools.islice(remaining, workers))
        while pending:
            value = pending.popleft().result()
            pending.extend(pool.submit(make, key) for key in itertools.islice(remaining, 1))
            yield value


def training_batches(
    split: Split, order: SampleOrder, data: DataSettings, steps: range, rank: int, ranks: int
) -> Generator[Batch, None, None]:
    def make(step: int) -> Batch:
        indices, draws = order.take(step, rank, ranks)
        images = map(split.pixels, indices.tolist())
        inputs = training_batch(images, draws, data.preprocessing, data.augmentation)
        return inputs, split.labels[indices]

    return ahead(make, steps)
