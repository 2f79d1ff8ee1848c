import logging
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mindspore import Tensor

from tests.reference import assert_close, from_blocks
from thorflow.optim.inversion import Factor, assign_to_ranks, invert
from thorflow.optim.places import Device, Host
from thorflow.optim.refresh import RefreshClock, TraceRule

pytestmark = pytest.mark.usefixtures("mindspore_here")


def inverted(place, blocks, *about):
    (inverse,) = invert([Factor(place.take(Tensor(blocks)), *about)], place)
    return Tensor(inverse).asnumpy()


def refresh_steps(clock, steps, skipped=()):
    taken = []
    for step in range(steps):
        if clock.due(step) and step not in skipped:
            clock.refreshed(step)
            taken.append(step)
    return taken


def test_a_fixed_interval_may_be_longer_than_an_epoch():
    assert refresh_steps(RefreshClock(834, 1, 10), 2000) == [0, 834, 1668]


def test_a_growing_interval_stops_at_an_epoch():
    assert refresh_steps(RefreshClock(2, 2, 10), 40) == [0, 2, 6, 14, 24, 34]


def test_a_missed_refresh_stays_due():
    assert refresh_steps(RefreshClock(5, 1, None), 13, skipped={0, 6}) == [1, 7, 12]


@pytest.mark.parametrize(
    ("trace", "inverts", "frozen"),
    [(92, True, False), (88, True, False), (90.5, False, False), (90.05, False, True)],
)
def test_each_branch_of_the_trace_rule(trace, inverts, frozen):
    rule = TraceRule([20], invert_above=0.01, freeze_below=0.001)
    assert rule.should_invert(0, 90, damping=0.5)  # tr(F + λI) = 100
    assert rule.should_invert(0, trace, damping=0.5) == inverts
    assert rule.live() == ([] if frozen else [0])


def test_small_changes_add_up_until_the_layer_is_inverted():
    rule = TraceRule([20], invert_above=0.01, freeze_below=0)
    inverted = [rule.should_invert(0, 100 * 1.009**refresh, 1e-9) for refresh in range(7)]
    assert inverted == [True, False, True, False, True, False, True]


def test_decaying_damping_counts_as_change():
    rule = TraceRule([20], invert_above=0.01, freeze_below=0)
    assert [rule.should_invert(0, 90, each) for each in (0.5, 0.47, 0.44)] == [True, False, True]


def test_zero_thresholds_mean_no_rule():
    rule = TraceRule([20], 0, 0)
    assert [rule.should_invert(0, 90, 0.5) for _ in range(3)] == [True] * 3


@pytest.mark.parametrize("place", [Host(), Device()])
@given(st.integers(1, 40), st.integers(1, 16), st.floats(1e-3, 10))
def test_inverses_of_padded_blocks(place, dimension, width, damping):
    count = -(-dimension // width)
    rows = np.random.default_rng(0).normal(size=(5, count * width))
    rows[:, dimension:] = 0
    rows = rows.reshape(5, count, width)
    blocks = np.einsum("nbi,nbj->bij", rows, rows).astype(np.float32) / 5
    expected = np.linalg.inv(from_blocks(blocks, dimension) + damping * np.eye(dimension))
    inverse = inverted(place, blocks, dimension, damping, "A")
    assert_close(from_blocks(inverse, dimension), expected, 2e-3)


@pytest.mark.parametrize("place", [Host(), Device()])
def test_a_block_that_will_not_invert_gets_more_damping_and_a_log_line(caplog, place):
    # In float32, 1e9 + 0.01 is 1e9: the second block stays singular.
    blocks = np.stack([np.eye(4), np.full((4, 4), 2.0**30)]).astype(np.float32)
    with caplog.at_level(logging.WARNING):
        inverses = inverted(place, blocks, 8, 0.01, "factor A of fc.weight")
    assert_close(inverses[0], np.eye(4) / 1.01)
    assert np.isfinite(inverses).all() and np.diag(inverses[1]).min() > 0
    (line,) = caplog.messages
    assert "factor A of fc.weight" in line and re.search(r"raised from 0.01 to (100|1e\+03)$", line)


@given(st.lists(st.integers(1, 100), min_size=1, max_size=30), st.integers(1, 8))
def test_inversions_are_shared_out_evenly(costs, ranks):
    owners = assign_to_ranks(dict(enumerate(costs)), ranks)
    loads = np.bincount([owners[layer] for layer in range(len(costs))], costs, ranks)
    assert len(loads) == ranks and loads.max() - loads.min() <= max(costs)
