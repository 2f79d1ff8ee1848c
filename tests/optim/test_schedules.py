import pytest
from hypothesis import given
from hypothesis import strategies as st

from thorflow.data.order import SampleOrder
from thorflow.optim.schedules import RunLength, damping_schedule, rate_schedule, run_length
from thorflow.recipes.load import load_settings
from thorflow.settings import RateSchedule

IMAGENET = RunLength(5004, 45 * 5004)


@pytest.mark.parametrize(
    ("step", "halvings"),
    [(0, 0), (39 * 5004 - 2, 0), (39 * 5004 - 1, 1), (40 * 5004 - 2, 1), (40 * 5004 - 1, 2)],
)
def test_the_published_formulas(step, halvings):
    optimizer, epoch = load_settings("imagenet-thor").optimizer, (step + 1) / 5004
    rate = rate_schedule(optimizer.rate, IMAGENET)(step)
    assert rate == pytest.approx(0.045 * (1 - epoch / 70) ** 6 / 2**halvings, rel=1e-12)
    damping = damping_schedule(optimizer.thor.damping, IMAGENET)(step)
    assert damping == pytest.approx(0.03 * 0.87 ** (epoch / 10), rel=1e-12)


def test_the_published_rate_stays_at_zero_past_epoch_70():
    rate = rate_schedule(load_settings("imagenet-thor").optimizer.rate, RunLength(5004, 90 * 5004))
    assert rate(70 * 5004 - 1) == rate(80 * 5004) == 0


@given(st.integers(1, 300), st.integers(1, 50), st.floats(0, 0.9))
def test_a_schedule_in_shares_is_whole_at_any_length(steps, steps_per_epoch, warmup):
    settings = RateSchedule(peak=2, warmup_share=warmup)
    rates = list(map(rate_schedule(settings, RunLength(steps_per_epoch, steps)), range(steps)))
    top = rates.index(max(rates))
    assert all(0 < rate <= 2 + 1e-9 for rate in rates)
    assert rates[: top + 1] == sorted(rates[: top + 1])
    assert rates[top:] == sorted(rates[top:], reverse=True)
    assert abs(top + 1 - warmup * steps) <= 1
    assert rates[-1] == pytest.approx(2 / (steps + 1 - warmup * steps))


@pytest.mark.parametrize(("size", "per_epoch"), [(None, 100), (250, 25), (5000, 500), (3, 1)])
def test_an_epoch_has_the_size_that_was_asked_for(size, per_epoch):
    settings = load_settings("demo", {"train.epoch_size": size, "train.epochs": 3})
    assert run_length(settings, SampleOrder(1000, 10, 1)) == RunLength(per_epoch, 3 * per_epoch)


@pytest.mark.parametrize(
    ("step", "rate"),
    [
        (0, 0.1 + 3.1 / 780),
        (389, 1.65),
        (779, 3.2),
        (4679, 3.2),
        (4680, 0.32),
        (9360, 0.032),
        (14039, 0.0032),
    ],
)
def test_the_large_batch_schedule(step, rate):
    settings = load_settings("imagenet-sgd-large-batch").optimizer.rate
    assert rate_schedule(settings, RunLength(156, 90 * 156))(step) == pytest.approx(rate, rel=1e-5)
