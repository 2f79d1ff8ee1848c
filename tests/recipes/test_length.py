"""The batch and the length of a run, where they are `auto`."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from thorflow.cluster.plan import ClusterPlan
from thorflow.data.order import SampleOrder
from thorflow.optim.schedules import run_length
from thorflow.recipes.automatic import refresh_interval
from thorflow.recipes.length import batch_and_epochs
from thorflow.recipes.load import load_settings

RECIPES = {name: load_settings(name) for name in ("finetune", "wide-deep")}
RECIPES["faster-rcnn"] = load_settings("faster-rcnn", {"train.batch_size": 4})
RANKS = st.sampled_from([1, 2, 3, 8])


def batch_and_steps(settings, samples, ranks=1):
    """As training counts them."""
    chosen = batch_and_epochs(settings, samples, ClusterPlan(device="CPU", ranks=ranks))
    batch, epochs = chosen["train.batch_size"], chosen["train.epochs"]
    train = settings.train.model_copy(update={"batch_size": batch, "epochs": epochs})
    settled = settings.model_copy(update={"train": train})
    return batch, run_length(settled, SampleOrder(samples, batch, 1)).steps


@given(st.sampled_from(sorted(RECIPES)), st.integers(8, 10**7), st.integers(1, 5000), RANKS)
@example("finetune", 400, 40, 1)
@example("finetune", 320, 32, 1)
def test_more_data_never_trains_less(recipe, samples, added, ranks):
    before = batch_and_steps(RECIPES[recipe], samples, ranks)
    after = batch_and_steps(RECIPES[recipe], samples + added, ranks)
    assert after[0] >= before[0] and after[1] >= before[1]


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("overrides", [{}, {"train.batch_size": 8}, {"train.epoch_size": 1000}])
def test_no_single_sample_costs_a_step(recipe, overrides):
    settings = load_settings(recipe, overrides)
    runs = [batch_and_steps(settings, samples) for samples in range(8, 4500)]
    assert np.diff(runs, axis=0).min() >= 0


@given(st.integers(200, 50_000), RANKS)
def test_any_amount_of_data_gets_a_run_that_can_work(samples, ranks):
    batch, steps = batch_and_steps(RECIPES["finetune"], samples, ranks)
    assert batch % ranks == 0 and batch // ranks >= 8
    assert steps >= 40 and steps // refresh_interval(steps) >= 12
    assert batch * steps >= 2.4 * samples


def test_the_batch_still_fits_after_a_lost_node():
    plan = ClusterPlan(device="Ascend", ranks=24, node_counts=(3, 2))
    assert batch_and_epochs(RECIPES["finetune"], 10_000, plan)["train.batch_size"] % 48 == 0


@pytest.mark.parametrize("rows", [32_561, 45_000_000])
def test_a_large_table_gets_four_epochs_of_256_rows(rows):
    chosen = batch_and_epochs(RECIPES["wide-deep"], rows, ClusterPlan(device="CPU", ranks=1))
    assert chosen == {"train.batch_size": 256, "train.epochs": 4}
