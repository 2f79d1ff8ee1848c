"""A report's parts on classes: the confusion matrix, and each one's precision and recall."""

from collections.abc import Callable

from thorflow.data.dataset import PreparedDataset
from thorflow.data.samples import Samples
from thorflow.records.evaluation import Confusion, Evaluation, Group
from thorflow.workloads.report_parts import SHOWN_CLASSES, Matrix, Part, Table

_SHOWN_IN_BALANCE = 60
_BAR = 8


def class_parts(scores: Evaluation, unit: str) -> list[Part]:
    parts: list[Part] = []
    if confusion := scores.confusion:
        is_whole = scores.groups.keys() <= set(confusion.classes) and not any(confusion.elsewhere)
        parts.append(_matrix(confusion, is_whole, unit))
        if confusion.mix_ups and not is_whole:
            parts.append(_mix_ups(scores, confusion, unit))
    return [*parts, _by_class(scores, unit)]


def _matrix(confusion: Confusion, is_whole: bool, unit: str) -> Matrix:
    classes = confusion.classes
    note = f"A row counts the {unit} of one class, by what the model takes them for."
    if is_whole:
        return Matrix("Confusion matrix", note, classes, classes, confusion.counts)
    title = f"Confusion matrix of the {len(classes)} most confused classes"
    counts = [(*row, rest) for row, rest in zip(confusion.counts, confusion.elsewhere, strict=True)]
    return Matrix(title, note, classes, (*classes, "all others"), counts)


def _mix_ups(scores: Evaluation, confusion: Confusion, unit: str) -> Table:
    rows = [
        (each.truth, each.predicted, f"{each.samples:,} of {scores.groups[each.truth].samples:,}")
        for each in confusion.mix_ups
    ]
    return Table("The commonest mix-ups", ("Class", "Taken for", unit.title()), rows)


def _by_class(scores: Evaluation, unit: str) -> Table:
    ranked = sorted(scores.groups.items(), key=lambda item: (item[1].metrics["top1"], item[0]))
    rows = [(name, *_shares(group), f"{group.samples:,}") for name, group in ranked]
    head = ("Class", "Recall", "Precision", "F1", unit.title())
    return Table("Each class, the lowest recall first", head, rows, unfolded=2 * SHOWN_CLASSES)


def _shares(group: Group) -> list[str]:
    metrics = group.metrics
    return [f"{metrics[n]:.1%}" if n in metrics else "none" for n in ("top1", "precision", "f1")]


def class_balance(
    dataset: PreparedDataset,
    samples: Callable[[PreparedDataset, str], Samples] = PreparedDataset.samples,
) -> Table:
    """The first release stored no counts for a table, so its `samples` are counted."""
    splits = dataset.record.splits
    counts = [splits[name].per_class or samples(dataset, name).counts() for name in splits]
    names = sorted(dataset.classes, key=lambda name: -counts[0][name])
    rows = [
        (
            name,
            *(f"{each.get(name, 0):,}" for each in counts),
            "█" * max(1, round(_BAR * counts[0][name] / counts[0][names[0]])),
        )
        for name in names
    ]
    if len(rows) > _SHOWN_IN_BALANCE:
        rows[_SHOWN_IN_BALANCE // 2 : -_SHOWN_IN_BALANCE // 2] = [("…",) * len(rows[0])]
    return Table("Class balance, the largest first", ("Class", *dataset.splits, ""), rows)
