"""Which classes a model mixes up. `truth` and `predicted` are indices into `classes`."""

from collections.abc import Sequence

import numpy as np

from thorflow.records.evaluation import Confusion, Mistake, MixUp

MOST_CLASSES_IN_FULL = 20
MOST_CONFUSED_CLASSES = 10
MOST_MIX_UPS = 10
MOST_MISTAKES = 18


def confusion_of(classes: Sequence[str], truth: np.ndarray, predicted: np.ndarray) -> Confusion:
    pairs, sizes = _mix_ups(len(classes), truth, predicted)
    shown = np.union1d(truth, predicted).tolist()
    if len(shown) > MOST_CLASSES_IN_FULL:
        # In this order, two that are mixed up lie side by side.
        by_confusion = dict.fromkeys(pairs.ravel().tolist() + shown)
        shown = list(by_confusion)[:MOST_CONFUSED_CLASSES]
    place = np.full(len(classes), len(shown))
    place[shown] = np.arange(len(shown))
    counts = np.zeros((len(shown) + 1, len(shown) + 1), int)
    np.add.at(counts, (place[truth], place[predicted]), 1)
    commonest = zip(pairs[:MOST_MIX_UPS].tolist(), sizes[:MOST_MIX_UPS].tolist(), strict=True)
    return Confusion(
        classes=[classes[index] for index in shown],
        counts=counts[:-1, :-1].tolist(),
        elsewhere=counts[:-1, -1].tolist(),
        mix_ups=[
            MixUp(truth=classes[real], predicted=classes[named], samples=size)
            for (real, named), size in commonest
        ],
    )


def confident_mistakes(
    classes: Sequence[str],
    positions: np.ndarray,
    truth: np.ndarray,
    predicted: np.ndarray,
    log_probabilities: np.ndarray,
) -> list[Mistake]:
    """The arrays cover the samples at these positions of the split."""
    wrong = np.flatnonzero(truth != predicted)
    surest = wrong[np.argsort(-log_probabilities[wrong], kind="stable")[:MOST_MISTAKES]]
    return [
        Mistake(
            position=int(positions[at]),
            truth=classes[truth[at]],
            predicted=classes[predicted[at]],
            probability=np.exp(log_probabilities[at]),
        )
        for at in surest.tolist()
    ]


def _mix_ups(
    classes: int, truth: np.ndarray, predicted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a class and a wrong answer, and how often each occurs, the commonest first."""
    codes = truth.astype(np.int64) * classes + predicted
    codes, sizes = np.unique(codes[truth != predicted], return_counts=True)
    order = np.argsort(-sizes, kind="stable")
    return np.stack(np.divmod(codes[order], classes), axis=1), sizes[order]
