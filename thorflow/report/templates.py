from collections.abc import Iterable
from typing import Any

import jinja2

# Longer than any count or share, and short enough for a column on a phone.
_LONGEST_WHOLE_WORD = 15


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def by_title(pictures: Iterable[Any]) -> dict[str, list[Any]]:
    """Pictures of one title share a caption."""
    groups: dict[str, list[Any]] = {}
    for picture in pictures:
        groups.setdefault(picture.title, []).append(picture)
    return groups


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
