"""Two real ranks."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests import reference
from tests.networks import batch, plain_network, plain_reference, weights_of
from tests.reference import assert_close, from_blocks
from tests.support import device
from tests.training.rank_functions import train_plain
from thorflow.cluster.launch import Ranks, call_on_ranks
from thorflow.cluster.plan import ClusterPlan
from thorflow.errors import InputError
from thorflow.parallel.collectives import buffer_ranges
from thorflow.settings import Fusion

pytestmark = pytest.mark.usefixtures("mindspore_here")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    graphs = str(tmp_path_factory.mktemp("graphs"))
    saving = {"MS_DEV_SAVE_GRAPHS": "1", "MS_DEV_SAVE_GRAPHS_PATH": graphs}
    root = str(Path(__file__).parents[2])
    with closing(Ranks(ClusterPlan(device=device(), ranks=2), saving, [root])) as ranks:
        yield lambda **job: ranks.call("tests.training.rank_functions:train_plain", job)


def agreed_state(folder, step):
    first, second = (dict(np.load(folder / f"{rank}-{step}.npz")) for rank in (0, 1))
    np.testing.assert_equal(first, second)
    return first


def test_two_ranks_agree_and_match_one_rank_with_the_whole_batch(pair, tmp_path):
    job = {"average": "factors", "fusion": {"split": [1, 4]}, "steps": 4}
    two, _ = pair(folder=str(tmp_path), **job)
    together = agreed_state(tmp_path, 3)
    (alone := tmp_path / "alone").mkdir()
    one = train_plain({"folder": str(alone), **job})
    np.testing.assert_allclose(np.float64(two["losses"]), np.float64(one["losses"]), rtol=1e-5)
    state = np.load(alone / "0-3.npz")
    for name, start in weights_of(plain_network()).items():
        assert_close(together[name] - start, state[name] - start, 1e-3)

    # Three gradient buffers in each gradient graph, and none in the update between them.
    assert [count for count in two["in_graphs"] if count] == [3, 3]
    # The factors, inverses and maxima of A and G, in two buffers each, on refresh steps only.
    assert two["from_host"] == [12, 0, 12, 0]


def test_the_published_way_averages_inverses_and_all_skip_one_ranks_bad_step(pair, tmp_path):
    job = {"average": "inverses", "fusion": {}, "steps": 4, "poisoned_step": 2}
    results = pair(folder=str(tmp_path), **job)
    state, weights = agreed_state(tmp_path, 0), weights_of(plain_network())
    halves = zip(*(np.split(part, 2) for part in batch(0)), strict=True)
    factors = [plain_reference(weights, *half)[2] for half in halves]
    for layer, name in enumerate(factors[0]):
        for side, letter in enumerate("ag"):
            own = [reference.damped_inverse(f[name][side], 0.03, f[name][2]) for f in factors]
            stored = state[f"thor.{name}.{letter}_inverse"] * state[f"thor.{letter}_maxima"][layer]
            assert_close(from_blocks(stored, len(own[0])), np.mean(own, 0), 1e-3)

    before, after = agreed_state(tmp_path, 1), agreed_state(tmp_path, 2)
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert {name for name in changed if not name.startswith("loss_scale.")} == {"steps"}
    assert after["loss_scale.skipped"] == after["loss_scale.longest_skip"] == 1
    assert agreed_state(tmp_path, 3)["thor.refreshes"] == 2
    for result in results:
        assert [count for count in result["in_graphs"] if count] == [1, 1]
        assert result["from_host"] == [9, 0, 0, 9]  # the traces, then four groups of two buffers


def test_three_ranks_sum_through_shared_memory_as_numpy_does():
    # The third spans chunks, and the last chunk has fewer numbers than there are ranks.
    shapes = [[3, 5], [1], [2**20 - 18], [2, 1, 1], [2]]
    function = "tests.training.rank_functions:sum_through_shared_memory"
    assert call_on_ranks(function, {"shapes": shapes}, 3) == [[True] * 3] * 3


def test_buffers_by_split_and_by_size():
    assert buffer_ranges([1] * 161, Fusion(split=(107,))) == [(0, 108), (108, 161)]
    assert buffer_ranges([1] * 54, Fusion(split=(27, 53))) == [(0, 28), (28, 54)]
    sizes = [2**17, 2**17, 1, 2**20, 5]  # 2**18 numbers are a megabyte
    assert buffer_ranges(sizes, Fusion(megabytes=1)) == [(0, 2), (2, 3), (3, 4), (4, 5)]
    with pytest.raises(InputError, match=r"\[107\].* 65 tensors"):
        buffer_ranges([1] * 65, Fusion(split=(107,)))
