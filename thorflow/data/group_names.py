"""The patient, clip or original that an image's path or row names."""

import re

from thorflow.data.groups import NO_NAME, name_id
from thorflow.data.hashing import text_id
from thorflow.data.ledger import counted, some
from thorflow.data.sources.samples import Sample
from thorflow.data.sources.source import Source
from thorflow.errors import InputError

# Roboflow exports each augmented copy of cat.jpg as cat_jpg.rf.HASH.jpg.
_AUGMENTED = re.compile(r"(.+)\.rf\.[0-9a-f]{32}\.\w+", re.IGNORECASE)


class GroupNames:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._setting = source.settings.group_by
        self._pattern = _pattern_in(self._setting or "")

    def of(self, sample: Sample) -> int:
        """By `data.group_by`."""
        if sample.group is not None:
            return name_id(sample.group)
        match = self._pattern and self._pattern.search("/".join(self._source.parts(sample.node)))
        return name_id(match[1] or "") if match else NO_NAME

    def original_of(self, sample: Sample) -> int:
        if match := _AUGMENTED.fullmatch(sample.node.path):
            return text_id(f"original {sample.node.volume} {match[1]}")
        return NO_NAME

    def account(self, total: int, unnamed: int, example: str) -> None:
        """Refuses a setting that names no image's group, and says how many it does not name."""
        if self._setting and unnamed == total:
            columns = [name for each in self._source.label_headings.values() for name in each]
            table = f" The table has {some(columns, 20)}." if columns else ""
            raise InputError(
                f"data.group_by is {self._setting}, which gives no image of "
                f"{self._source.location} a group. It must be a column of the table of labels, or "
                f"a regular expression with the group in parentheses that matches paths such as "
                f"{example}.{table}"
            )
        if self._setting and unnamed:
            self._source.ledger.warn(
                f"data.group_by gives no group to {counted(unnamed, 'image')}, such as {example}. "
                "Each is kept with its copies only."
            )


def _pattern_in(setting: str) -> re.Pattern[str] | None:
    """None where it can only be a column's name."""
    try:
        pattern = re.compile(setting)
    except re.error:
        return None
    return pattern if pattern.groups else None
