"""CPU has no device queue, so an iterator over the real dataset stands in for `data_sink`."""

import mindspore as ms
import numpy as np
import pytest

from thorflow.errors import CorruptError
from thorflow.training.feeding import sink_batches


@pytest.fixture(autouse=True)
def queue(monkeypatch, mindspore_here):
    def data_sink(function, dataset):
        assert (dataset.get_dataset_size(), dataset.output_shapes()) == (9, [[2, 3], [2], [1]])
        rows = dataset.create_tuple_iterator(num_epochs=1)
        return lambda: function(*next(rows))

    if ms.get_current_device().device_target == "CPU":
        monkeypatch.setattr(ms, "data_sink", data_sink)


def batches(sound=9):
    for step in range(9):
        if step == sound:
            raise CorruptError("A shard is damaged.")
        yield np.full((2, 3), step, np.float32), np.full(2, step, np.int32), np.int32([-step])


def test_no_batch_is_lost_to_the_look_at_their_shapes():
    firsts = [[each.asnumpy().flat[0] for each in batch] for batch in sink_batches(batches, 9)]
    assert firsts == [[step, step, -step] for step in range(9)]


def test_a_fault_of_the_data_keeps_its_kind():
    with pytest.raises(CorruptError, match="A shard"):
        list(sink_batches(lambda: batches(sound=8), 9))
