import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from tests.s3 import new_bucket
from tests.support import write_colours
from thorflow.data import cache as cache_module
from thorflow.data import order as order_module
from thorflow.data import sharding
from thorflow.data.dataset import PreparedDataset
from thorflow.data.loader import training_batches
from thorflow.data.order import BLOCK, SampleOrder
from thorflow.data.prepare import prepare
from thorflow.data.shards import Shards
from thorflow.settings import CacheSettings, DataSettings

SHARD_BYTES = 4 * 16 * 16 * 3
DATA = DataSettings(preprocessing={"size": 16, "crop_share": 1})


@pytest.fixture
def remote(tmp_path, s3_port, monkeypatch):
    """96 training images in 24 shards on S3. Returns what opens them, and the downloads so far."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cache_module, "SHARED_MEMORY", tmp_path / "cache")
    monkeypatch.setattr(sharding, "SHARD_IMAGES", 4)
    monkeypatch.setattr(order_module, "BLOCK", 4)
    write_colours(tmp_path / "source", train=32, val=1)
    store, downloads, download = new_bucket(), [], Shards._download
    fingerprint = prepare(str(tmp_path / "source"), store).fingerprint

    def counted(self, checksum):
        downloads.append(checksum)
        return download(self, checksum)

    monkeypatch.setattr(Shards, "_download", counted)

    def split(**cache):
        return PreparedDataset(store, fingerprint, CacheSettings(**cache)).split("train")

    return split, downloads


@pytest.mark.parametrize("access", ["mapped", "memory", "disk"])
def test_a_small_cache_stays_within_its_bound_and_changes_no_batch(remote, tmp_path, access):
    split, downloads = remote
    order, limit = SampleOrder(96, 4, seed=1, window=16), 13 * SHARD_BYTES
    batches = []
    for batch in training_batches(
        split(access=access, gigabytes=limit / 1e9), order, DATA, range(24), 0, 1
    ):
        batches.append(batch)
        assert len(list(tmp_path.glob("cache/**/[!.]" + "?" * 63))) <= 13
    assert len(downloads) < 48
    np.testing.assert_equal(batches, list(training_batches(split(), order, DATA, range(24), 0, 1)))


def test_ranks_download_each_shard_once_and_replace_a_damaged_copy(remote, tmp_path):
    split, downloads = remote

    def read_all(own):
        return [bytes(own.pixels(at)) for at in range(96)]

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(read_all, [split(), split(), split()])
    assert others == [first, first]
    assert len(downloads) == 24
    (tmp_path / "cache/thorflow/shards" / downloads[0]).write_bytes(b"cut")
    assert read_all(split()) == first
    assert len(downloads) == 25


@settings(max_examples=10)
@given(strategies.integers(8193, 100_000), strategies.integers(8192, 40_000))
def test_windows_give_every_sample_once_from_few_blocks_at_a_time(samples, window):
    order = SampleOrder(samples, samples, seed=1, window=window)
    assert sorted(order.take(0)[0]) == list(range(samples))
    order = SampleOrder(samples, 100, seed=1, window=window)
    start, coming = order.next_window(0)
    assert len(set(coming // BLOCK)) <= window // BLOCK + 1
    if start + 200 < samples:
        assert set(order.take(start // 100 + 1)[0]) <= set(coming)


def test_stored_neighbours_are_of_mixed_classes(tmp_path):
    write_colours(tmp_path / "source", side=8, train=60, val=1)
    data = prepare(str(tmp_path / "source"), str(tmp_path))
    labels = PreparedDataset(str(tmp_path), data.fingerprint).split("train").labels
    assert 0.55 < np.mean([a != b for a, b in itertools.pairwise(labels)]) < 0.8
