import re
from collections.abc import Iterable
from typing import Any

import jinja2

from thorflow.data.sources.samples import printable

# Longer than any count or share, and short enough for a column on a phone.
_LONGEST_WHOLE_WORD = 15
_LONGEST_LABEL = 26


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def by_title(pictures: Iterable[Any]) -> dict[str, list[Any]]:
    """Pictures of one title share a caption."""
    groups: dict[str, list[Any]] = {}
    for picture in pictures:
        groups.setdefault(picture.title, []).append(picture)
    return groups


def unticked(text: str) -> str:
    """A command in a message stands between backticks, which a page would show as they are."""
    return re.sub(r"`(thorflow [^`]*)`", r"“\1”", text)


def _label(name: str) -> str:
    """Names that are alike often differ at their ends."""
    name = printable(name)
    return name if len(name) <= _LONGEST_LABEL else f"{name[:13]}…{name[-12:]}"


def _has_long_word(text: str) -> bool:
    return any(len(word) > _LONGEST_WHOLE_WORD for word in text.split())


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("thorflow.report", ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["by_title"] = by_title
_TEMPLATES.tests["with_long_word"] = _has_long_word
_TEMPLATES.filters |= {"zipped": zip, "unticked": unticked, "label": _label}
