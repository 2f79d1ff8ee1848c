"""The gate under each `promotion.metric`, and the macro metrics themselves."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from sklearn import metrics

from tests.registry.simulated import Nights, knows, photos
from thorflow.errors import InputError
from thorflow.records.calibration import Calibration
from thorflow.records.registry import Shortfall
from thorflow.settings import Settings
from thorflow.workloads.catalog import workload_of
from thorflow.workloads.class_scores import class_groups, class_metrics, macro_f1, macro_recall

TRAIN = photos(("cat", "dog", "owl"), range(1000, 1100))
VAL = photos(("cat", "dog"), range(1000)) | photos(("owl",), range(100))


def finds(common, owls):
    return lambda name, number: knows(owls if name == "owl" else common)(name, number)


BLIND, DIM, FAIR = finds(0.98, 0), finds(0.98, 0.03), finds(0.92, 0.69)


def go_by(nights, metric):
    nights.rules = nights.rules.model_copy(update={"metric": metric})


def test_top_1_crowns_a_model_that_hardly_finds_a_class_and_macro_recall_replaces_it(tmp_path):
    nights = Nights(tmp_path)
    assert nights.night(TRAIN, VAL, DIM).promoted
    assert not nights.night(TRAIN, VAL, FAIR).promoted
    go_by(nights, "macro_recall")
    verdict = nights.night(TRAIN, VAL, FAIR)
    assert verdict.promoted
    assert "Macro recall is 84.33% (81.0% to 87.2%) against the 66.33% (" in verdict.reason
    assert "18.00 points behind" in nights.night(TRAIN, VAL, DIM).reason
    assert nights.champion == 3


@pytest.mark.parametrize("metric", ["macro_recall", "macro_f1"])
def test_a_first_model_must_find_each_class_that_a_guess_would(tmp_path, metric):
    nights = Nights(tmp_path / "a", metric=metric)

    def misplaces_owls(name, number):
        return "owl" if (name, number) == ("cat", 0) else BLIND(name, number)

    assert "It never finds owl (0 of 100)" in nights.night(TRAIN, VAL, misplaces_owls).reason
    assert "guessing, which scores 33.33%" in nights.night(TRAIN, VAL, lambda *_: "cat").reason
    assert nights.champion is None
    three_owls = photos(("cat", "dog"), range(1000)) | photos(("owl",), range(3))
    assert nights.night(TRAIN, three_owls, BLIND).promoted
    with_floor = Nights(tmp_path / "b", metric=metric, floor=0.5)
    assert with_floor.night(TRAIN, VAL, misplaces_owls).promoted


@pytest.mark.parametrize(("floor", "promoted"), [(None, False), (0.5, False), (0, True)])
def test_a_model_that_never_gives_a_class_is_refused_by_any_metric(tmp_path, floor, promoted):
    verdict = Nights(tmp_path / "images", floor=floor).night(TRAIN, VAL, BLIND)
    assert verdict.promoted == promoted
    assert ("the validation data shows: owl (100 images)" in verdict.reason) != promoted

    # It ranks the penguins perfectly, and calls them all "other".
    train = photos(("Chinstrap", "other"), range(100, 200))
    val = photos(("Chinstrap",), range(7)) | photos(("other",), range(28))
    nights = Nights(tmp_path / "table", floor=floor)
    verdict = nights.night(train, val, lambda name, _: 1 + (name == "other"), table=True)
    assert verdict.findings.trials[0].candidate.value == 1
    assert verdict.promoted == promoted


def test_a_tables_decisions_follow_its_stored_threshold(tmp_path):
    train = photos(("no", "yes"), range(100, 200))
    val = photos(("no", "yes"), range(50))
    rule = Calibration(scale=1, offsets=(0, 0), decision_offsets=(1.5, 0))
    verdict = Nights(tmp_path, metric="macro_recall").night(
        train, val, lambda name, _: 1 + (name == "yes"), table=True, calibration=rule
    )
    assert verdict.promoted and verdict.findings.trials[0].candidate.value == 1


def test_each_metric_has_its_own_shortfall_which_a_change_does_not_forgive(tmp_path):
    nights = Nights(tmp_path)
    assert nights.promoted(900, 896) == [True, True]
    go_by(nights, "macro_recall")
    assert nights.promoted(892, 890) == [True, False]
    go_by(nights, "top1")
    assert nights.promoted(890, 891) == [False, True]
    go_by(nights, "macro_recall")
    assert nights.promoted(889, 890) == [False, True]


def test_a_shortfall_that_names_no_metric_is_in_the_default_one():
    released = Shortfall(overall=0.004)
    assert released.in_metric("auc", default="auc").overall == 0.004
    switched = released.in_metric("loss", default="auc")
    assert (switched.overall, switched.other_metrics) == (0, {"auc": 0.004})


@pytest.mark.parametrize("metric", ["macro_recall", "macro_f1"])
@pytest.mark.parametrize(("taken", "promoted"), [(4, True), (30, False)])
def test_a_new_class_may_take_a_little_of_a_macro_score(tmp_path, metric, taken, promoted):
    def answer(name, number):
        return "bat" if name == "owl" and number < taken else name

    nights = Nights(tmp_path, metric=metric)
    nights.night(TRAIN, VAL, knows())
    train, val = TRAIN | photos(("bat",), range(1000, 1100)), VAL | photos(("bat",), range(50))
    assert nights.night(train, val, answer).promoted == promoted


@pytest.mark.parametrize("metric", ["auc", "top1", "macro_recall", "macro_f1", "loss"])
def test_a_table_may_go_by_any_of_its_metrics(tmp_path, metric):
    def night(skill):
        def logit(name, number):
            return (skill if name == "yes" else -skill) + np.sin(number)

        return nights.night(train, val, logit, table=True)

    nights = Nights(tmp_path, metric=metric)
    train, val = photos(("no", "yes"), range(1000, 1100)), photos(("no", "yes"), range(200))
    assert "guessing" in night(0.01).reason
    assert [night(skill).promoted for skill in (0.7, 0.9, 0.7)] == [True, True, False]


def test_a_metric_that_the_gate_cannot_score_is_refused_with_the_choices():
    chosen = Settings(promotion={"metric": "top5"})
    with pytest.raises(InputError, match=r"is top5, but .* top1, macro_recall, macro_f1"):
        workload_of(chosen).check(chosen)


@settings(max_examples=40)
@given(strategies.lists(strategies.tuples(*[strategies.integers(0, 4)] * 2), min_size=1))
def test_the_metrics_are_scikit_learns(pairs):
    truth, predicted = np.array(pairs).T
    present = np.unique(truth)
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        truth, predicted, labels=present, zero_division=np.nan
    )
    top1 = metrics.accuracy_score(truth, predicted)
    expected = {"top1": top1, "macro_recall": recall.mean(), "macro_f1": f1.mean()}
    assert class_metrics(truth, predicted) == pytest.approx(expected)
    groups = class_groups("abcde", truth, predicted)
    assert [(name, each.samples) for name, each in groups.items()] == [
        ("abcde"[index], count) for index, count in zip(present, support, strict=True)
    ]
    for name, values in {"precision": precision, "top1": recall, "f1": f1}.items():
        ours = [each.metrics.get(name, np.nan) for each in groups.values()]
        np.testing.assert_allclose(ours, values)


@pytest.mark.parametrize(
    ("shares", "recalls"),
    [([0.5, 0.5], [0.8, 0.8]), ([0.8, 0.15, 0.05], [0.97, 0.7, 0.4]), ([0.2] * 5, [0.9] * 5)],
)
def test_the_macro_intervals_hold_the_true_value_19_times_in_20(shares, recalls):
    random, classes = np.random.default_rng(0), len(shares)
    rows = np.tile((1 - np.array(recalls))[:, None] / (classes - 1), classes)
    np.fill_diagonal(rows, recalls)
    cells = rows * np.array(shares)[:, None]
    true_f1 = np.mean(2 * np.diag(cells) / (cells.sum(0) + cells.sum(1)))
    draws = [
        np.divmod(random.choice(cells.size, 200, p=cells.ravel()), classes) for _ in range(400)
    ]
    for scorer, true in ((macro_recall, np.mean(recalls)), (macro_f1, true_f1)):
        scores = [scorer(*draw) for draw in draws]
        assert 0.92 < np.mean([score.low <= true <= score.high for score in scores]) < 0.985
