"""A report's parts on classes: the confusion matrix, and each one's precision and recall."""

from thorflow.records.evaluation import Confusion, Evaluation, Group
from thorflow.workloads.report_parts import SHOWN_CLASSES, Matrix, Part, Table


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
