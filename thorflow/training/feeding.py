"""From the host's batches to tensors: one at a time, or ahead through a queue on the device."""

from collections.abc import Callable, Generator
from contextlib import closing

import mindspore as ms
import numpy as np
from mindspore import Tensor

from thorflow.tensors.flat_buffer import Tensors

Batches = Generator[tuple[np.ndarray, ...], None, None]


def as_tensors(batches: Batches) -> Generator[Tensors, None, None]:
    with closing(batches):
        for batch in batches:
            yield tuple(map(Tensor, batch))


def sink_batches(batches: Callable[[], Batches], count: int) -> Generator[Tensors, None, None]:
    """A batch to a call, because the host decides each step's rate, refresh and checkpoint.

    `batches` must start anew at each call: MindSpore reads some just for their shapes.
    """
    faults: list[Exception] = []

    def source() -> Batches:
        try:
            yield from batches()
        except Exception as error:  # It would come out of MindSpore as a RuntimeError.
            faults.append(error)
            raise

    if not count:
        return
    with closing(batches()) as sample:
        columns = [f"column{index}" for index in range(len(next(sample)))]
    dataset = ms.dataset.GeneratorDataset(source, columns, shuffle=False)
    dataset.dataset_size = count  # or it would read them all to count them
    try:
        take = ms.data_sink(_unchanged, dataset)
        for _ in range(count):
            yield take()
    except RuntimeError as error:
        raise next(iter(faults), error) from None
    finally:
        # `data_sink` sends for ever. `Model.train` ends its own queue like this.
        if sender := getattr(dataset, "__transfer_dataset__", None):
            sender.stop_send()
            sender.release()


def _unchanged(*batch: Tensor) -> Tensors:
    return batch
