"""A report as Markdown. Class names and paths stay text."""

import re
from collections.abc import Sequence

from thorflow.report.content import Report


def as_markdown(report: Report, url: str | None = None) -> str:
    parts = [f"# {_plain(report.title)}", _plain(report.verdict)]
    for table in report.tables:
        lines = [_row(table.head), "|" + " --- |" * len(table.head), *map(_row, table.rows)]
        parts += [f"## {_plain(table.title)}", "\n".join(lines)]
    if url:
        parts.append(_plain(f"With its pictures: {url}"))
    return "\n\n".join(filter(None, parts))


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_plain, cells)) + " |"


def _plain(text: str) -> str:
    # Markdown lets a backslash escape any ASCII punctuation.
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(text.split()))
