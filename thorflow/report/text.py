"""A report as Markdown. Class names and paths stay text."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from thorflow.report.content import Report, Shown
from thorflow.report.templates import by_title, render, unticked
from thorflow.workloads.report_parts import Gallery, Link, Matrix, Part, Plot, Table

# Markdown can't fold a table, and this many rows take some scrolling.
_MOST_FOLDED_ROWS = 100


def as_markdown(report: Report, url: str | None = None) -> str:
    blocks = [f"# {_plain(report.title)}", *map(_plain, report.verdict.splitlines())]
    if isinstance(url, Link):
        blocks.append(_plain(url))
    elif (
        url
    ):  # As a block of code, which scrolls. A paragraph would run across the UI's side panel.
        blocks += ["As a page:", "    " + " ".join(url.splitlines())]
    blocks += map(_image, report.headline_charts)
    for part in (*report.tables, *report.details):
        blocks += [f"## {_plain(part.title)}", *_blocks_of(part)]
    blocks += map(_image, report.charts)
    for title, pictures in by_title(report.pictures).items():
        blocks += [f"### {_plain(title)}", " ".join(map(_image, pictures))]
    return "\n\n".join(filter(None, blocks))


def _blocks_of(part: Part) -> list[str]:
    match part:
        case Table():
            rows = part.rows[:_MOST_FOLDED_ROWS] if part.unfolded else part.rows
            more = len(part.rows) - len(rows)
            table = _table(part.head, [list(map(_plain, row)) for row in rows])
            return [table, f"The other {more:,} are left out here." if more else ""]
        case Matrix():
            # As a picture, which shrinks to fit. A wide table would run across the side panel.
            return [
                _plain(part.note),
                _image(Plot(part.title, "", render("matrix.svg", part=part))),
            ]
        case Plot():
            return [_plain(part.note), _image(part)]
        case Gallery():
            photos = [[_image(each), _plain(each.title), _plain(each.file)] for each in part.photos]
            return [_plain(part.note), _table(["Picture", "What", "File"], photos)]


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The rows' cells are Markdown already."""
    lines = [list(map(_plain, head)), ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def _image(picture: Shown) -> str:
    return f"![{_plain(picture.title)}]({picture.data_url()})"


def _plain(text: str) -> str:
    # Markdown lets a backslash escape any ASCII punctuation.
    plain = re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(unticked(text).split()))
    return f"[{plain}]({quote(text.url)})" if isinstance(text, Link) else plain
