"""How far a score, or the difference of two, could be off. It draws whole groups of samples,
since the photos of one patient are not independent evidence."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from thorflow.registry.gate import scores
from thorflow.registry.gate.measure import Answers, Measure, Scorer
from thorflow.registry.gate.scores import Score, Z

_MOST_DRAWS = 1000
# With many outputs a draw is slow, and the interval is so narrow that few draws will do.
_FEWEST_DRAWS = 200
_OUTPUTS_TO_DRAW = 10_000_000


def estimate(measure: Measure, answers: Answers) -> Score:
    """The measure's own interval, which takes samples as independent, widened for their groups."""
    score = measure.score(answers)
    groups = answers.samples.groups
    count = len(groups)
    if len(np.unique(groups)) == count:
        return score
    scorer = measure.scorer(answers)
    by_group = np.var(_draw([scorer], groups, answers.outputs.size))
    by_sample = np.var(_draw([scorer], np.arange(count), answers.outputs.size))
    # Samples that all score alike can't show how much a group's depend on each other.
    largest = count / _effective_groups(groups)
    design_effect = by_group / by_sample if by_group > scores.ROUNDING**2 else largest
    # A few groups may well agree by chance. At worst, each is worth one sample.
    widened = min(design_effect * _allowance_for_few(groups) ** 2, max(design_effect, largest))
    return scores.widen(score, max(1.0, float(widened)), measure.metric)


def gain(measure: Measure, candidate: Answers, champion: Answers) -> Score:
    """By how much the candidate is better on the same samples."""
    sign = 1 if measure.metric.higher_is_better else -1
    return _paired(measure.scorer(candidate), measure.scorer(champion), candidate, sign)


def gain_in_class(measure: Measure, candidate: Answers, champion: Answers, name: str) -> Score:
    ours = measure.class_scorer(candidate, name)
    theirs = measure.class_scorer(champion, name)
    return _paired(ours, theirs, candidate, 1)


def _paired(ours: Scorer, theirs: Scorer, answers: Answers, sign: int) -> Score:
    groups = answers.samples.groups
    once = np.ones(len(groups), int)
    value = sign * (ours(once) - theirs(once))
    drawn = _draw([ours, theirs], groups, answers.outputs.size)
    low, high = np.quantile(sign * (drawn[:, 0] - drawn[:, 1]), [0.025, 0.975])
    below = value - low
    above = high - value
    if len(np.unique(groups)) == 1:
        # Every draw is the same, so only the samples can tell whether the two differ at all.
        drawn = _draw([ours, theirs], np.arange(len(groups)), answers.outputs.size)
        below = above = Z * np.std(drawn[:, 0] - drawn[:, 1]) * math.sqrt(len(groups))
    else:
        allowance = _allowance_for_few(groups)
        below = allowance * below
        above = allowance * above
    return Score(value=value, low=value - max(0, below), high=value + max(0, above))


def _draw(scorers: Sequence[Scorer], groups: np.ndarray, outputs: int) -> np.ndarray:
    """A row for each draw that can be scored. The same samples give the same draws, so a run
    that is repeated gets the same verdict."""
    names, members = np.unique(groups, return_inverse=True)
    random = np.random.default_rng(0)
    rows = []
    for _ in range(np.clip(_OUTPUTS_TO_DRAW // outputs, _FEWEST_DRAWS, _MOST_DRAWS)):
        picked = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        weights = picked[members]
        rows.append([scorer(weights) for scorer in scorers])
    drawn = np.array(rows)
    return drawn[~np.isnan(drawn).any(1)]


def _effective_groups(groups: np.ndarray) -> float:
    """Kish's count, which is lower where their sizes differ."""
    sizes = np.unique(groups, return_counts=True)[1].astype(float)
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def _allowance_for_few(groups: np.ndarray) -> float:
    """A bootstrap of few groups is too narrow by this factor: Student's t, and Bessel's."""
    count = max(2.0, _effective_groups(groups))
    return float(scipy.special.stdtrit(count - 1, 0.975)) / Z * math.sqrt(count / (count - 1))
