"""Intervals over groups, against SciPy and against a known truth."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from tests.workloads.brightness.workload import AbsoluteError
from thorflow.data.samples import Objects, Samples
from thorflow.registry.gate import bootstrap
from thorflow.registry.gate.measure import Answers, Measure
from thorflow.workloads.catalog import workload_named
from thorflow.workloads.classes import Accuracy

CLASSES = ("a", "b")
MODEL = SimpleNamespace(classes=CLASSES, threshold=0.2)
MEASURES = [
    pytest.param(name, measure, id=f"{name} {measure.metric.name}")
    for name in ("classification", "tabular", "detection")
    for measure in (workload_named(name).measure, *workload_named(name).other_measures)
]


def samples_of(labels, groups=None, **more):
    ids = np.arange(len(labels), dtype=np.uint64)
    return Samples(ids, np.int32(labels), CLASSES, group_ids=groups, **more)


def naming(right, groups=None):
    labels = np.arange(len(right)) % 2
    return Answers(MODEL, samples_of(labels, groups), np.where(right, labels, 1 - labels))


def made_up(workload, random, count=40):
    labels = random.integers(2, size=count)
    logits = (2 * labels - 1 + 2 * random.normal(size=count)).round(1)
    if workload != "detection":
        return Answers(MODEL, samples_of(labels), logits if workload == "tabular" else logits > 0)
    kinds = random.random(count) < 0.2
    boxes = np.column_stack([np.tile([0, 0, 20, 20], (count, 1)), kinds]).astype(np.float32)
    samples = samples_of(0 * labels, objects=Objects(np.ones(count, int), labels, boxes))
    found = np.zeros((count, 3, 6), np.float32)
    found[..., :4] = random.normal([0, 0, 20, 20], 2, (count, 3, 4))
    found[..., 4] = random.random((count, 3))
    found[..., 5] = random.integers(2, size=(count, 3))
    return Answers(MODEL, samples, found)


@pytest.mark.parametrize(("workload", "measure"), MEASURES)
def test_a_quick_scorer_gives_the_score_of_the_repeated_samples(workload, measure):
    random = np.random.default_rng(0)
    answers = made_up(workload, random)
    for weights in [np.ones(40, int), *random.poisson(1, (5, 40))]:
        expected = Measure.scorer(measure, answers)(weights)
        assert measure.scorer(answers)(weights) == pytest.approx(expected)
        expected = Measure.class_scorer(measure, answers, "b")(weights)
        assert measure.class_scorer(answers, "b")(weights) == pytest.approx(expected)


def test_a_users_measure_gets_the_paired_t_interval_and_lower_may_be_better():
    random = np.random.default_rng(0)
    samples = samples_of(np.zeros(300), targets=np.zeros(300, np.float32))
    theirs = random.exponential(1, 300)
    ours = np.abs(theirs - 0.1 + random.normal(0, 0.2, 300))
    gain = bootstrap.gain(AbsoluteError(), *(Answers(MODEL, samples, e) for e in (ours, theirs)))
    expected = stats.ttest_rel(theirs, ours).confidence_interval()
    assert gain.value == pytest.approx(np.mean(theirs - ours))
    assert (gain.low, gain.high) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("right", [35, 50])
def test_four_copies_of_each_photo_give_the_interval_of_one(right):
    alone = naming(np.arange(50) < right)
    copies = naming(np.arange(200) // 4 < right, np.arange(200) // 4)
    expected = stats.binomtest(right, 50).proportion_ci(method="wilson")
    for answers in (alone, copies):
        score = bootstrap.estimate(Accuracy(), answers)
        assert (score.low, score.high) == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("count", [8, 40])
def test_the_intervals_hold_the_truth_where_patients_differ(count, monkeypatch):
    monkeypatch.setattr(bootstrap, "_MOST_DRAWS", 200)
    random = np.random.default_rng(0)
    held = []
    for _ in range(150):
        groups = np.repeat(np.arange(count), random.integers(5, 25, count))
        ours, theirs = (
            naming(random.random(len(groups)) < random.beta(3, 1, count)[groups], groups)
            for _ in range(2)
        )
        plain = Accuracy().score(ours)
        score = bootstrap.estimate(Accuracy(), ours)
        gain = bootstrap.gain(Accuracy(), ours, theirs)
        truths = ((plain, 0.75), (score, 0.75), (gain, 0))
        held.append([each.low <= truth <= each.high for each, truth in truths])
    plain, score, gain = np.mean(held, 0)
    assert plain < 0.8 and 0.9 < score < 1 and 0.9 < gain < 1


def test_one_group_shows_no_difference_but_that_there_is_none():
    group = np.zeros(100, int)
    ours, theirs = naming(np.arange(100) < 70, group), naming(np.arange(100) < 90, group)
    gain = bootstrap.gain(Accuracy(), ours, theirs)
    assert gain.low < gain.value < 0 < gain.high
    assert dict(bootstrap.gain(Accuracy(), ours, ours)) == {"value": 0, "low": 0, "high": 0}
    assert bootstrap.estimate(Accuracy(), theirs).low < 0.5
