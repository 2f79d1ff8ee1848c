"""A prepared dataset's report: its class balance, its losses and a contact sheet."""

import base64
import io
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageOps

from thorflow.data.dataset import PreparedDataset
from thorflow.records.preparation import Preparation
from thorflow.report.content import Report, Table
from thorflow.report.files import PAGE
from thorflow.report.templates import render

_COLUMNS, _ROWS, _SIDE, _CAPTION = 8, 4, 112, 18
_SHOWN_CLASSES, _SHOWN_SKIPPED, _BAR = 60, 100, 30


@dataclass(frozen=True)
class ContactSheet:
    title: str
    jpeg: bytes

    def data_url(self) -> str:
        return "data:image/jpeg;base64," + base64.b64encode(self.jpeg).decode()


def report_dataset(store: str, data: Preparation) -> tuple[str, Report | None]:
    """The page's URL, and the report if it is new. An old one costs no image a reading."""
    dataset = PreparedDataset(store, data.fingerprint)
    report = None
    if PAGE not in dataset.folder.children():
        report = _describe(dataset, data)
        dataset.folder.write(PAGE, render("page.html", report=report).encode())
    return dataset.folder.url_of(PAGE), report


def _describe(dataset: PreparedDataset, data: Preparation) -> Report:
    facts = {
        "Classes": len(data.classes),
        "Training images": data.train_samples,
        "Validation images": data.val_samples,
        "Validation images that are also training images": data.duplicates,
        "Skipped files": len(data.skipped),
    }
    tables = [
        Table("Contents", ("What", "Number"), [(name, f"{n:,}") for name, n in facts.items()]),
        _balance(dataset),
    ]
    if data.skipped:
        rows = [(file.path, file.reason) for file in data.skipped[:_SHOWN_SKIPPED]]
        tables.append(Table(f"The first {len(rows)} skipped files", ("File", "Reason"), rows))
    return Report(f"Dataset {data.fingerprint[:12]}", tables, pictures=[_contact_sheet(dataset)])


def _balance(dataset: PreparedDataset) -> Table:
    counts = [split["per_class"] for split in dataset.splits.values()]
    names = sorted(dataset.classes, key=lambda name: -counts[0][name])
    rows = [
        (
            name,
            *(f"{each.get(name, 0):,}" for each in counts),
            "█" * max(1, round(_BAR * counts[0][name] / counts[0][names[0]])),
        )
        for name in names
    ]
    if len(rows) > _SHOWN_CLASSES:
        rows[_SHOWN_CLASSES // 2 : -_SHOWN_CLASSES // 2] = [("…",) * len(rows[0])]
    return Table("Class balance, the largest first", ("Class", *dataset.splits, ""), rows)


def _contact_sheet(dataset: PreparedDataset) -> ContactSheet:
    """The first images, since they share a shard. Those for training are in a random order."""
    split = dataset.split(next(iter(dataset.splits)))
    count = min(len(split), _COLUMNS * _ROWS)
    size = _COLUMNS * (_SIDE + 4), -(-count // _COLUMNS) * (_SIDE + _CAPTION)
    sheet = Image.new("RGB", size, "white")
    for place, position in enumerate(sorted(range(count), key=lambda at: split.labels[at])):
        left, top = place % _COLUMNS * (_SIDE + 4), place // _COLUMNS * (_SIDE + _CAPTION)
        image = ImageOps.pad(Image.fromarray(split.pixels(position)), (_SIDE, _SIDE), color="white")
        sheet.paste(image, (left, top))
        caption = " ".join(dataset.classes[split.labels[position]].split())[:18]
        ImageDraw.Draw(sheet).text((left, top + _SIDE + 1), caption, "black")
    jpeg = io.BytesIO()
    sheet.save(jpeg, "JPEG", quality=85)
    return ContactSheet("Contact sheet", jpeg.getvalue())
