"""Bad nights are refused with a remedy, and good ones promoted, whatever the source says."""

import re

import numpy as np
import pytest
from hypothesis import given, strategies
from scipy.stats import binomtest, norm
from sklearn.metrics import roc_auc_score

from tests.registry.simulated import Nights, knows, photos
from thorflow.registry.gate.changes import Counts
from thorflow.registry.gate.scores import auc, share

DIGITS = "0123456789"
TRAIN, VAL = photos(DIGITS, range(1000, 1400)), photos(DIGITS, range(100))


@pytest.fixture
def nights(tmp_path):
    nights = Nights(tmp_path)
    assert nights.night(TRAIN, VAL, knows(0.96)).promoted
    return nights


def only(labelled, keep):
    return {photo: label for photo, label in labelled.items() if keep(*photo)}


def refusal(verdict):
    assert verdict.outcome == "refused"
    assert 2 <= len(re.findall(r"\.(?: |$)", verdict.reason)) <= 3 and len(verdict.reason) < 420
    return verdict.reason


def test_lost_classes_are_named_unless_the_recipe_drops_them(nights):
    two = [only(split, lambda name, _: name in "01") for split in (TRAIN, VAL)]
    reason = refusal(nights.night(*two, knows()))
    assert "lacks 8 of the champion's classes: 2, 3, 4, 5, 6, 7, 8, 9" in reason
    assert "promotion.dropped_classes" in reason
    nights.rules = nights.rules.model_copy(update={"dropped_classes": tuple(DIGITS[2:])})
    assert nights.night(*two, knows()).promoted


@pytest.mark.parametrize(
    ("val", "message"),
    [
        (photos("0", range(3)), "has 3 usable images, and promotion.min_samples asks for 30"),
        (photos("01", range(100)), "covers 2 of 10 classes"),
        (TRAIN, "4,000 of the 4,000 validation images don't count"),
    ],
    ids=["too little", "few classes", "a copy of training"],
)
def test_poor_validation_data_is_no_evidence_even_for_a_first_model(nights, tmp_path, val, message):
    for each in (nights, Nights(tmp_path / "first"), Nights(tmp_path / "floor", floor=0)):
        assert message in refusal(each.night(TRAIN, val, knows()))


def test_a_thinned_source_is_refused_and_cannot_vouch_for_itself(nights):
    thin = [only(split, lambda _, number: number % 10 == 0) for split in (TRAIN, VAL)]
    verdict = nights.night(*thin, knows(0.94))
    assert "shrunk from 5,000 images to 500" in refusal(verdict)
    assert verdict.findings.data_changes.per_class["7"] == Counts(before=500, now=50)

    nights.rules = nights.rules.model_copy(update={"max_shrinkage": 1})
    verdict = nights.night(*thin, knows(0.94))
    assert "On the champion's validation data it is 2.00 points behind" in refusal(verdict)
    assert [trial.candidate.value for trial in verdict.findings.trials] == [1, 1, 0.94]


def test_one_thinned_class_is_refused(nights):
    train = only(TRAIN, lambda name, number: name != "7" or number < 1010)
    assert "7 from 500 to 110" in refusal(nights.night(train, VAL, knows(0.96)))


def test_swapped_labels_are_refused_though_the_model_has_learnt_them(nights):
    swap = {"3": "8", "8": "3"}
    swapped = [{p: swap.get(name, name) for p, name in each.items()} for each in (TRAIN, VAL)]
    verdict = nights.night(*swapped, lambda name, _: swap.get(name, name))
    assert "1,000 of the champion's 5,000 images are relabelled" in refusal(verdict)
    assert "`thorflow models promote net@2` overrules" in verdict.reason

    # Under the limit for all samples, but too much of these classes to be corrections.
    nights.rules = nights.rules.model_copy(update={"max_relabelled": 0.25})
    verdict = nights.night(*swapped, lambda name, _: swap.get(name, name))
    assert "On the champion's validation data it is 16.00 points behind" in refusal(verdict)

    nights.rules = nights.rules.model_copy(update={"max_relabelled": 1})
    assert nights.night(*swapped, lambda name, _: swap.get(name, name)).promoted


def test_a_shifted_source_is_refused_if_its_model_forgets_the_old_photos(nights):
    train, val = photos(DIGITS, range(3000, 3400)), photos(DIGITS, range(2000, 2100))
    verdict = nights.night(train, val, lambda name, number: name if number >= 50 else None)
    assert "46.00 points behind" in refusal(verdict)
    assert nights.night(train, val, knows(0.97)).promoted


def test_a_sample_counts_for_no_model_that_was_trained_on_it(nights):
    new_val = photos(DIGITS, range(200, 300))
    reason = refusal(nights.night(TRAIN | VAL, new_val, knows()))
    assert "trained on 1,000 of the champion's validation images" in reason
    assert "don't count" in refusal(nights.night(TRAIN, VAL, knows(), inherited=VAL))

    # Half of today's validation data was the champion's training data.
    moved = only(TRAIN, lambda _, number: number < 1100)
    rest = only(TRAIN, lambda _, number: number >= 1100)
    verdict = nights.night(rest, VAL | moved, knows(0.96))
    assert verdict.promoted
    assert (verdict.findings.trials[1].samples, verdict.findings.trials[1].left_out) == (1000, 1000)


def test_new_photos_promote_and_only_the_champion_is_run_again(nights):
    assert nights.night(TRAIN | photos(DIGITS, range(1400, 1500)), VAL, knows(0.96)).promoted
    assert nights.runs_of_models == 0
    verdict = nights.night(TRAIN, VAL | photos(DIGITS, range(100, 200)), knows(0.96))
    assert verdict.promoted and nights.runs_of_models == 1
    assert "96.00% (95.0% to 96.8%) against the 96.00% (95.0% to 96.8%) of net@2" in verdict.reason


@pytest.mark.parametrize(("taken", "promoted"), [(2, True), (10, False)])
def test_a_new_class_may_take_a_few_of_the_old_ones_photos(nights, taken, promoted):
    def answer(name, number):
        return "x" if number % 100 < taken else knows(0.96)(name, number)

    train, val = TRAIN | photos("x", range(1000, 1400)), VAL | photos("x", range(100))
    verdict = nights.night(train, val, answer)
    assert verdict.promoted == promoted
    assert ("on the 10 classes that they share" in verdict.reason) == promoted
    assert ("promotion.new_class_tolerance" in verdict.reason) != promoted


def test_a_few_corrected_labels_promote_though_the_champion_had_learnt_the_wrong_ones(tmp_path):
    nights, wrong = Nights(tmp_path), {("3", number): "8" for number in range(20)}
    assert nights.night(TRAIN, VAL | wrong, lambda *photo: wrong.get(photo, photo[0])).promoted
    verdict = nights.night(TRAIN, VAL, knows())
    assert verdict.promoted and verdict.findings.data_changes.relabelled == 20


@pytest.mark.parametrize(("missing", "promoted"), [(5, True), (50, False)])
def test_todays_data_stands_in_for_a_lost_dataset_only_if_it_has_most_of_it(
    nights, missing, promoted
):
    del nights.datasets["night-0"]
    val = only(VAL, lambda _, number: number >= missing)
    verdict = nights.night(TRAIN, val, knows(0.96))
    assert verdict.promoted == promoted
    assert ("what is left of" in verdict.findings.trials[-1].data) == promoted
    assert ("store check --repair" in verdict.reason) != promoted


def test_tables_pass_the_same_gate(tmp_path):
    def model(skill, sign=1):
        return lambda name, number: sign * (name == "yes") * skill + np.sin(number + len(name))

    def night(train, val, answer):
        return nights.night(train, val, answer, table=True)

    nights, labels = Nights(tmp_path), ("no", "yes")
    train, val = photos(labels, range(1000, 2000)), photos(labels, range(200))
    assert "guessing" in refusal(night(train, val, model(0.01)))
    assert "don't count" in refusal(night(train, train, model(3)))
    assert night(train, val, model(1)).promoted
    flipped = [{row: labels[name == "no"] for row, name in each.items()} for each in (train, val)]
    assert "2,400 rows are relabelled" in refusal(night(*flipped, model(3, -1)))
    assert "shrunk" in refusal(night(only(train, lambda _, n: n < 1100), val, model(3)))
    assert "AUC is" in night(train, val | photos(labels, range(200, 300)), model(2)).reason
    assert nights.champion == 6


@given(strategies.integers(1, 10**6), strategies.floats(0, 1))
def test_the_interval_of_a_share_is_wilsons(samples, fraction):
    right = round(fraction * samples)
    score, expected = share(right / samples, samples), binomtest(right, samples)
    assert (score.low, score.high) == pytest.approx(
        expected.proportion_ci(method="wilson"), abs=1e-6
    )


@pytest.mark.parametrize("positives", [5, 100])
def test_the_auc_is_scikit_learns_and_its_interval_holds_the_true_one(positives):
    random, positive = np.random.default_rng(0), np.arange(200) < positives
    tied = (random.normal(size=200) + positive).round(1)
    assert auc(positive, tied).value == pytest.approx(roc_auc_score(positive, tied))
    scores = [auc(positive, random.normal(size=200) + positive) for _ in range(1000)]
    covered = np.mean([score.low <= norm.cdf(0.5**0.5) <= score.high for score in scores])
    assert 0.93 < covered < 0.98
