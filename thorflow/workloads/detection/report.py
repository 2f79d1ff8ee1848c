"""A detector's parts of the reports on a dataset and on a model."""

import jinja2
import numpy as np
from PIL import Image

from thorflow.data.dataset import PreparedDataset
from thorflow.data.file_names import file_names, shared_folder
from thorflow.data.readers.annotations import Kind
from thorflow.records.evaluation import Evaluation
from thorflow.records.record import Record
from thorflow.workloads.detection.dataset import ByImage, is_plain, objects_of
from thorflow.workloads.drawing import SURE, Mark, colour_of, drawn
from thorflow.workloads.report_parts import (
    SHOWN_CLASSES,
    Gallery,
    Part,
    Photo,
    Plot,
    Table,
    Thumbnail,
)

_SIZE_BOUNDS = (32**2, 96**2)
_SAMPLE_IMAGES = 9
_TRUE = "#16a34a"
_FOUND = "#dc2626"
_IGNORED = "#94a3b8"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True
)


class Failure(Record):
    position: int
    missed: int
    wrong: int
    found: list[list[float]]
    """Rows of box, score and class."""


class Details(Record):
    """Of an evaluation."""

    classes: tuple[str, ...]
    curves: dict[str, list[float]]
    """Precision at IoU 0.5, at each percent of recall."""
    worst: list[Failure]


def box_counts(dataset: PreparedDataset) -> Table:
    splits = {split: objects_of(dataset, split) for split in dataset.splits}
    classes = len(dataset.classes)
    first = next(iter(splits.values()))
    columns = [np.bincount(o.labels[is_plain(o)], minlength=classes) for o in splits.values()]
    sizes = np.digitize((first.rows[:, 2:4] - first.rows[:, :2]).prod(1), _SIZE_BOUNDS)
    columns += [
        np.bincount(first.labels[is_plain(first) & (sizes == size)], minlength=classes)
        for size in range(3)
    ]
    ignored = np.concatenate([o.labels[~is_plain(o)] for o in splits.values()])
    columns.append(np.bincount(ignored, minlength=classes))
    rows = [
        (dataset.classes[at], *(f"{c[at]:,}" for c in columns))
        for at in np.argsort(-columns[0], kind="stable")
    ]
    head = ("Class", *splits, "Under 32 px", "32 to 96 px", "Larger", "Crowd or difficult")
    empty = sum(int((objects.counts == 0).sum()) for objects in splits.values())
    title = (
        f"Boxes by class, and the {next(iter(splits))} boxes by size. {empty:,} images have none"
    )
    return Table(title, head, rows, unfolded=3 * SHOWN_CLASSES)


def sample_pictures(dataset: PreparedDataset) -> list[Thumbnail]:
    name = next(iter(dataset.splits))
    split = dataset.split(name)
    boxes = ByImage(objects_of(dataset, name))
    pictures = []
    for position in range(min(len(split), _SAMPLE_IMAGES)):
        marks = [
            Mark(
                row[:4],
                colour_of(label) if row[4] == Kind.PLAIN else _IGNORED,
                dataset.classes[label],
            )
            for label, row in zip(*boxes[position], strict=True)
        ]
        jpeg = drawn(Image.fromarray(split.pixels(position)), marks, 310)
        pictures.append(Thumbnail("Some images, with their boxes", jpeg))
    return pictures


def score_parts(scores: Evaluation) -> list[Part]:
    details = Details(**scores.details)
    groups = sorted(scores.groups.items(), key=lambda item: item[1].metrics["map"])
    rows = [
        (name, f"{g.samples:,}", f"{g.metrics['map']:.1%}", f"{g.metrics['map50']:.1%}")
        for name, g in groups
    ]
    curves = [
        (name, colour_of(index), values)
        for index, (name, values) in enumerate(details.curves.items())
    ]
    note = "At IoU 0.5" + (
        f", for the {len(curves)} commonest classes." if len(curves) < len(rows) else "."
    )
    return [
        Table(
            "By class, the worst first",
            ("Class", "Boxes", "AP", "AP at IoU 0.5"),
            rows,
            SHOWN_CLASSES,
        ),
        Plot(
            "Precision against recall",
            note,
            _TEMPLATES.get_template("curves.svg").render(curves=curves),
        ),
    ]


def worst_images(scores: Evaluation, dataset: PreparedDataset) -> Gallery | None:
    details = Details(**scores.details)
    if not details.worst:
        return None
    split = dataset.split("val")
    boxes = ByImage(objects_of(dataset, "val"))
    urls = file_names(dataset, [failure.position for failure in details.worst])
    folder = shared_folder(urls)
    photos = []
    for failure, url in zip(details.worst, urls, strict=True):
        marks = [
            Mark(row[:4], _TRUE if row[4] == Kind.PLAIN else _IGNORED, dataset.classes[label])
            for label, row in zip(*boxes[failure.position], strict=True)
        ]
        marks += [
            Mark(row[:4], _FOUND, f"{details.classes[int(row[5])]} {row[4]:.0%}")
            for row in failure.found
        ]
        jpeg = drawn(Image.fromarray(split.pixels(failure.position)), marks, 480)
        photos.append(
            Photo(
                f"{failure.missed} missed, {failure.wrong} wrongly found",
                jpeg,
                url.removeprefix(folder),
            )
        )
    note = (
        f"True boxes are green. Those found with a score of at least {SURE:.0%} are red. An object "
        "that nobody labelled often shows up here."
    )
    return Gallery(
        "The worst images",
        note + (f" The files are in {folder}" if folder else ""),
        photos,
        is_large=True,
    )
