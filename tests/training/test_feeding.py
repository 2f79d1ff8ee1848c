"""CPU has no device queue, so an iterator over the real dataset stands in for `data_sink`."""

from unittest import mock

import mindspore as ms
import numpy as np
import pytest

from thorflow.errors import CorruptError
from thorflow.training.feeding import sink_batches


@pytest.fixture(autouse=True)
def queue(monkeypatch, mindspore_here):
    sender = mock.Mock(spec=["stop_send", "release"])

    def data_sink(function, dataset):
        assert (dataset.get_dataset_size(), dataset.output_shapes()) == (9, [[2, 3], [2], [1]])
        rows = dataset.create_tuple_iterator(num_epochs=1)
        dataset.__transfer_dataset__ = sender
        return lambda: function(*next(rows))

    if ms.get_current_device().device_target == "CPU":
        monkeypatch.setattr(ms, "data_sink", data_sink)
    return sender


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


@pytest.mark.cpu_only
def test_the_queue_is_stopped_when_a_run_ends_early(queue):
    taken = sink_batches(batches, 9)
    next(taken)
    taken.close()
    assert queue.mock_calls == [mock.call.stop_send(), mock.call.release()]
