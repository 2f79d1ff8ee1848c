"""A report as Markdown. Class names and paths stay text."""

import re
from collections.abc import Sequence

from thorflow.report.content import Report, Shown
from thorflow.report.templates import by_title


def as_markdown(report: Report, url: str | None = None) -> str:
    parts = [f"# {_plain(report.title)}", *map(_plain, report.verdict.splitlines())]
    if url:  # As a block of code, which scrolls. A paragraph would run across the UI's side panel.
        parts += ["As a page:", "    " + " ".join(url.splitlines())]
    for table in report.tables:
        lines = [_row(table.head), "|" + " --- |" * len(table.head), *map(_row, table.rows)]
        parts += [f"## {_plain(table.title)}", "\n".join(lines)]
    parts += map(_image, report.charts)
    for title, pictures in by_title(report.pictures).items():
        parts += [f"### {_plain(title)}", " ".join(map(_image, pictures))]
    return "\n\n".join(filter(None, parts))


def _image(picture: Shown) -> str:
    return f"![{_plain(picture.title)}]({picture.data_url()})"


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_plain, cells)) + " |"


def _plain(text: str) -> str:
    # Markdown lets a backslash escape any ASCII punctuation.
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(text.split()))
