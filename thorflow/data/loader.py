"""Prepares batches in other threads or processes, ahead of the step that needs them."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np

from thorflow.cluster.heartbeat import heart
from thorflow.cluster.plan import usable_cores
from thorflow.data.dataset import Split
from thorflow.data.order import SampleOrder
from thorflow.data.transforms import normalized, training_pixels
from thorflow.data.workers import Workers
from thorflow.settings import DataSettings

Key = TypeVar("Key")
Value = TypeVar("Value")
Batch = tuple[np.ndarray, np.ndarray]

MOST_WORKERS = 16
_USUAL_SECONDS = 2
_DOWNLOADS = 4


def prefetch(
    make: Callable[[Key], Value], keys: Iterable[Key], workers: int = 0
) -> Generator[Value, None, None]:
    """`make` of each key, in order, with a bounded number made in advance."""
    workers = workers or min(MOST_WORKERS, usable_cores())
    remaining = iter(keys)
    with ThreadPoolExecutor(workers) as pool:
        pending = deque(pool.submit(make, key) for key in itertools.islice(remaining, workers))
        while pending:
            if not wait([pending[0]], _USUAL_SECONDS).done:
                heart.expect_delay()  # It waits for the store.
            value = pending.popleft().result()
            pending.extend(pool.submit(make, key) for key in itertools.islice(remaining, 1))
            yield value


def training_batches(
    split: Split,
    order: SampleOrder,
    data: DataSettings,
    steps: range,
    rank: int,
    ranks: int,
    micro_batches: int = 1,
    *,
    processes: int = 0,
    as_bytes: bool = False,
) -> Generator[Batch, None, None]:
    """`micro_batches` of them to a step. `steps` must end where the run does.

    With `as_bytes` the images are not normalised. The number of `processes` changes no pixel.
    """
    sizes = (*data.augmentation.earlier_sizes, data.preprocessing.size)

    calls = range(steps.start * micro_batches, steps.stop * micro_batches)

    most_bytes = order.batch_size // (ranks * micro_batches) * max(sizes) ** 2 * 3
    workers = Workers(processes, data, most_bytes) if processes else None

    def make(call: int) -> Batch:
        step, micro_batch = divmod(call, micro_batches)
        indices, draws = order.take(step, rank * micro_batches + micro_batch, ranks * micro_batches)
        size = sizes[step * len(sizes) // steps.stop]
        preprocessing = data.preprocessing.model_copy(update={"size": size})
        pixels: np.ndarray | list[np.ndarray]
        if workers:
            pixels = workers.pixels(split, indices, draws, size)
        else:
            images = map(split.image, indices.tolist())
            pixels = training_pixels(images, draws, preprocessing, data.augmentation, data.decoder)
        inputs = np.asarray(pixels) if as_bytes else normalized(pixels, preprocessing)
        return inputs, split.labels[indices]

    batches = prefetch(make, calls, processes)
    downloads = ThreadPoolExecutor(_DOWNLOADS)
    fetched = -1
    try:
        for call, batch in zip(calls, batches, strict=True):
            step = call // micro_batches
            if order.samples > order.window and (coming := order.next_window(step))[0] != fetched:
                fetched = coming[0]
                for fetch in split.fetches(coming[1]):
                    downloads.submit(fetch)  # The step that needs the shard meets any fault again.
            yield batch
    finally:
        downloads.shutdown(wait=False, cancel_futures=True)
        batches.close()
        if workers:
            workers.close()
