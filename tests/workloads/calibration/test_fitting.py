"""The maths of calibration, on made-up logits whose true probabilities are known."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from scipy.stats import binomtest, chi2_contingency
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss

from thorflow.recipes.load import load_settings
from thorflow.records.calibration import ConfidenceLevel
from thorflow.training.jobs import FOLDS, Fitting
from thorflow.workloads.calibration.applying import calibrated, decide, two_logits
from thorflow.workloads.calibration.fitting import (
    ClassShares,
    cross_fit,
    fit_scale_and_shift,
    positions_to_fit,
)
from thorflow.workloads.calibration.precision import (
    confidence_levels,
    lowest_threshold,
    shown_precision,
)
from thorflow.workloads.calibration.reliability import calibration_error, reliability_bins
from thorflow.workloads.class_evaluation import read_logits
from thorflow.workloads.classification.calibrating import image_fitter
from thorflow.workloads.tabular.calibrating import row_fitter

PARTS = np.array([0.95, 0.05])


def drawn(shares, count, seed=0, distance=2.0):
    """True classes, and each class's log-likelihood, which is what balanced logits are."""
    random = np.random.default_rng(seed)
    truth = random.choice(len(shares), count, p=shares)
    features = random.standard_normal((count, len(shares)))
    features[np.arange(count), truth] += distance
    return truth, distance * features


def fitter_for(counts, val_truth, metric="top1", **changes):
    classes = ("good", "cracked", *map(str, range(len(counts) - 2)))
    fitting = Fitting(settings=load_settings(None, changes), metric=metric)
    return image_fitter(fitting, classes, np.repeat(np.arange(len(counts)), counts), val_truth)


def probabilities(logits, calibration):
    return softmax(calibrated(logits, calibration), axis=1)


@pytest.mark.parametrize("sharpness", [0.01, 0.4, 3, 200])
def test_the_temperature_is_the_one_with_the_least_log_loss(sharpness):
    truth, logits = drawn(np.full(5, 0.2), 3000)
    scale, shift = fit_scale_and_shift(sharpness * logits, truth, np.zeros(5), np.zeros(5))
    best = minimize_scalar(lambda s: log_loss(truth, softmax(s * logits, axis=1)), bounds=(0.1, 9))
    assert scale * sharpness == pytest.approx(best.x, rel=0.01) and not shift.any()


def test_a_table_s_calibration_is_a_logistic_regression():
    truth, logits = drawn(np.array([0.7, 0.3]), 5000, distance=1)
    raw = 0.004 * np.diff(logits)[:, 0] - 0.3
    counts = np.bincount(truth)
    ours = probabilities(two_logits(raw), row_fitter("auc", counts, counts)(two_logits(raw), truth))
    features = (raw[:, None] - raw.mean()) / raw.std()
    theirs = LogisticRegression(C=1e6).fit(features, truth).predict_proba(features)
    np.testing.assert_allclose(ours, theirs, atol=0.002)


@pytest.mark.parametrize(
    ("changes", "learnt"),
    [
        ({}, PARTS),
        ({"train.balanced_loss": "logits"}, [1, 1]),
        ({"train.balanced_loss": "weights"}, [1, 1]),
        ({"data.balanced_sampling": 1}, [1, 1]),
        ({"data.balanced_sampling": 0.5}, PARTS**0.5),
        ({"data.balanced_sampling": 0.5, "train.balanced_loss": "logits"}, [1, 1]),
        ({"train.class_weights": {"cracked": 50}}, PARTS * [1, 50]),
    ],
)
@pytest.mark.parametrize("val_shares", [PARTS, [0.5, 0.5]], ids=["natural", "evened"])
def test_950_good_and_50_cracked_parts_get_their_true_odds(changes, learnt, val_shares):
    truth, likelihoods = drawn(val_shares, 2000, distance=1.2)
    calibration = fitter_for([950, 50], truth, **changes)(likelihoods + np.log(learnt), truth)
    _, new = drawn(PARTS, 5000, seed=1, distance=1.2)
    ours = probabilities(new + np.log(learnt), calibration)[:, 1]
    true = softmax(new + np.log(PARTS), axis=1)[:, 1]
    assert ours.mean() == pytest.approx(0.05, abs=0.012) and np.abs(ours - true).mean() < 0.012


def test_training_data_that_was_evened_by_hand_gets_the_odds_of_validation():
    truth, likelihoods = drawn(PARTS, 2000, distance=1.2)
    calibration = fitter_for([500, 500], truth)(likelihoods, truth)
    assert probabilities(likelihoods, calibration)[:, 1].mean() == pytest.approx(0.05, abs=0.012)


@given(strategies.lists(strategies.tuples(*[strategies.integers(1, 90)] * 2), min_size=2))
def test_shares_differ_as_scipy_says(pairs):
    train, val = np.array(pairs).T
    differ = chi2_contingency([train, val], correction=False).pvalue < 0.001
    expected = val if differ else train
    np.testing.assert_allclose(
        np.exp(ClassShares.of(train, val).validation), expected / expected.sum()
    )


@pytest.mark.parametrize("sharpness", [0.3, 3])
def test_the_decision_serves_macro_recall_where_the_gate_goes_by_it(sharpness):
    shares = np.array([0.9, 0.07, 0.03])
    truth, likelihoods = drawn(shares, 1000, distance=1.5)
    new_truth, new = drawn(shares, 20_000, seed=1, distance=1.5)
    raw = sharpness * (new + np.log(shares))
    labels = {}
    for metric in ("top1", "macro_recall"):
        fit = fitter_for([900, 70, 30], truth, metric)
        labels[metric] = decide(raw, fit(sharpness * (likelihoods + np.log(shares)), truth))
    best = balanced_accuracy_score(new_truth, new.argmax(1))
    assert balanced_accuracy_score(new_truth, labels["macro_recall"]) > best - 0.01
    assert balanced_accuracy_score(new_truth, labels["top1"]) < best - 0.1
    np.testing.assert_array_equal(labels["top1"], raw.argmax(1))


def test_a_user_s_class_weights_still_move_the_labels():
    truth, likelihoods = drawn(PARTS, 4000, distance=1.2)
    raw = likelihoods + np.log(PARTS * [1, 50])
    fit = fitter_for([950, 50], truth, **{"train.class_weights": {"cracked": 50}})
    assert (decide(raw, fit(raw, truth)) == raw.argmax(1)).mean() > 0.95


def test_a_table_s_threshold_serves_the_gate_s_metric():
    shares = np.array([0.98, 0.02])
    truth, likelihoods = drawn(shares, 20_000, distance=0.6)
    raw, counts = two_logits(np.diff(likelihoods)[:, 0] / 50 - 1), np.bincount(truth)
    labels = {
        metric: decide(raw, row_fitter(metric, counts, counts)(raw, truth))
        for metric in ("top1", "auc", "macro_recall", "macro_f1")
    }
    assert labels["top1"].mean() < 0.001
    assert labels["auc"].sum() == pytest.approx(counts[1] / 2, rel=0.05)
    cuts = [raw[:, 1] > cut for cut in np.quantile(raw[:, 1], [0.5, 0.6, 0.7, 0.9, 0.97, 0.99])]
    for metric, score in (
        ("macro_recall", balanced_accuracy_score),
        ("macro_f1", lambda *both: f1_score(*both, average="macro")),
    ):
        assert score(truth, labels[metric]) > max(score(truth, cut) for cut in cuts) - 0.01


@settings(max_examples=60)
@given(
    strategies.lists(
        strategies.tuples(strategies.sampled_from([-40, -1, 0, 1e-4, 3]), strategies.booleans()),
        min_size=1,
        max_size=12,
    ),
    strategies.sampled_from(["auc", "top1", "macro_recall", "macro_f1"]),
)
def test_any_few_samples_give_finite_numbers_and_keep_the_ranking(rows, metric):
    logits = two_logits(np.float32([logit for logit, _ in rows]))
    truth = np.array([label for _, label in rows], int)
    for fit in (
        row_fitter(metric, np.array([30, 10]), np.bincount(truth, minlength=2)),
        fitter_for([30, 10], truth, metric),
    ):
        final, folds = cross_fit(fit, logits, truth, np.arange(len(rows)) % 2)
        for each in (final, *folds):
            assert each.scale > 0 and np.isfinite([*each.offsets, *each.decision_offsets]).all()


def test_thirty_right_answers_are_no_certainty():
    truth, logits = drawn([0.5, 0.5], 30, distance=20)
    sure = probabilities(logits, fitter_for([50, 50], truth)(logits, truth)).max(1)
    assert sure.mean() == pytest.approx(30.5 / 31, abs=0.005)


def test_a_sample_s_confidence_does_not_depend_on_the_labels_of_its_fold():
    truth, logits = drawn(np.full(3, 1 / 3), 100)
    folds = np.arange(100) % FOLDS
    fit = fitter_for([9, 9, 9], truth)
    spoilt = np.where(folds == 2, (truth + 1) % 3, truth)
    before, after = (
        read_logits(logits, labels, folds, cross_fit(fit, logits, labels, folds)).confidence
        for labels in (truth, spoilt)
    )
    np.testing.assert_array_equal(before != after, folds != 2)


def test_what_is_fitted_is_bounded():
    assert len(positions_to_fit(np.arange(50_000), 1000)) * 1000 < 5e6
    np.testing.assert_array_equal(positions_to_fit(np.arange(3, 900), 10), np.arange(3, 900))


@given(strategies.integers(1, 400), strategies.integers(0, 99))
def test_the_reliability_curve_is_scikit_learn_s(count, seed):
    random = np.random.default_rng(seed)
    confidence = random.random(count).round(2)
    right = random.random(count) < confidence**2
    bins = reliability_bins(confidence, right)
    accuracy, mean = calibration_curve(right, confidence, n_bins=10, pos_label=True)
    assert [each.accuracy for each in bins] == pytest.approx(accuracy)
    assert [each.confidence for each in bins] == pytest.approx(mean)
    sizes = [each.samples for each in bins]
    assert calibration_error(bins) == pytest.approx(np.abs(accuracy - mean) @ sizes / count)


@given(strategies.integers(0, 200), strategies.integers(1, 50))
def test_the_precision_that_is_shown_is_scipy_s_lower_bound(right, wrong):
    count = right + wrong
    level = ConfidenceLevel(threshold=0, samples=count, correct=right, groups=count)
    bound = binomtest(right, count, alternative="greater").proportion_ci(0.9).low
    assert shown_precision(level) == pytest.approx(bound, abs=1e-9)


def test_a_threshold_holds_its_precision_on_new_samples_and_answers_most_that_it_could():
    random = np.random.default_rng(0)
    new = np.sort(random.beta(4, 1, 100_000))
    precisions, shares = [], []
    for _ in range(100):
        confidence = random.beta(4, 1, 500)
        levels = confidence_levels(confidence, random.random(500) < confidence, np.arange(500))
        if (found := lowest_threshold(levels, 0.9)) is None:
            shares.append(0)
            continue
        answered = new[new >= found.threshold]
        assert found.share == pytest.approx(len(answered) / len(new), abs=0.08)
        precisions.append(answered.mean())
        shares.append(found.share)
    possible = (np.cumsum(new[::-1]) / np.arange(1, len(new) + 1) >= 0.9).mean()
    assert np.mean(np.array(precisions) >= 0.9) >= 0.8 and np.mean(shares) > 0.75 * possible


def test_a_thousand_frames_of_five_clips_show_no_high_precision():
    confidence, right = np.linspace(0.9, 1, 1000), np.ones(1000, bool)
    assert lowest_threshold(confidence_levels(confidence, right, np.arange(1000)), 0.99).share == 1
    assert not lowest_threshold(confidence_levels(confidence, right, np.arange(1000) % 5), 0.9)
