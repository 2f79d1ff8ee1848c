"""Reads dates and times in their usual spellings, as numbers that carry time."""

import functools
import math
import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from dateutil import parser

from thorflow.data.numbers import is_missing
from thorflow.data.sheet import Sheet
from thorflow.errors import InputError
from thorflow.workloads.tabular.schema import DATE_PARTS, DateColumn

_EPOCH = datetime(2020, 1, 1, tzinfo=UTC)
"""Near today, so that a float32 keeps the minutes."""
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name: number
    for number, month in enumerate(_MONTH_NAMES.split(), 1)
    for name in (month, month[:3], month[:4])
}
_YEAR = r"(?P<year>[0-9]{4}|[0-9]{2})"
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|\.)?"
_MONTH = r"(?P<month>[a-z]{3,9})\.?"
_TIME = r"(?:(?:t|,? +(?:at )?)(?P<time>[0-9]{1,2}:[0-9]{2}.{0,24}))?"
_SPELLINGS = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{date}{_TIME}")
    for date in (
        r"(?P<year>[0-9]{4})(?:[-/.]|年)(?P<month>[0-9]{1,2})(?:[-/.]|月)(?P<day>[0-9]{1,2})日?",
        r"(?P<year>(?:19|20)[0-9]{2})[-/](?P<month>0[1-9]|1[0-2])",
        # 1.2.10 is rather a version.
        rf"(?!(?:[0-9][-.][0-9]+|[0-9]+[-.][0-9])[-.][0-9]{{2}}\b)"
        rf"(?P<day>[0-9]{{1,2}})(?P<mark>[-/.])(?P<month>[0-9]{{1,2}})(?P=mark){_YEAR}",
        rf"{_DAY}[- /]?{_MONTH},?[- /]?{_YEAR}",
        rf"{_MONTH} {_DAY},? {_YEAR}",
    )
]


class Reading(NamedTuple):
    """A cell, with its day first and with its month first. None where that is no date."""

    day_first: datetime | None
    month_first: datetime | None


def read_date(cell: str) -> Reading | None:
    text = " ".join(cell.lower().split())
    match = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
    if match is None:
        return None
    parts = match.groupdict()
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 2000 if year < 69 else 1900
    month = int(parts["month"]) if parts["month"].isdecimal() else _MONTHS.get(parts["month"], 0)
    day = int(parts.get("day") or 1)
    moment = _moment(year, month, day, parts["time"])
    swapped = _moment(year, day, month, parts["time"]) if parts.get("mark") else moment
    return Reading(moment, swapped) if moment or swapped else None


def _moment(year: int, month: int, day: int, time: str | None) -> datetime | None:
    try:
        return _time(time or "0:00").replace(year, month, day)
    except (ValueError, OverflowError):
        return None


@functools.lru_cache(maxsize=2**17)
def _time(text: str) -> datetime:
    """A zone's name would be looked up on this machine, so only an offset counts."""
    return parser.parse(
        text.upper(), default=datetime(2000, 1, 1), tzinfos=lambda name, offset: offset or 0
    )


def date_numbers(sheet: Sheet, column: DateColumn, cell: str, line: int) -> tuple[float, ...]:
    """Its `DATE_PARTS`. All but the first go by the clock of the place where it was written."""
    if is_missing(cell):
        return (math.nan,) * len(DATE_PARTS)
    quote = f"{sheet.where(line)}: {column.name} is {cell[:40]!r}"
    if (reading := read_date(cell)) is None:
        raise InputError(f"{quote}, not a date. Mend it, or name it in data.table.categorical.")
    if column.day_first is None and all(reading) and reading.day_first != reading.month_first:
        raise InputError(f"{quote}, whose day may come first or second. Write it as 2024-12-31.")
    if column.day_first is None:
        moment = reading.day_first or reading.month_first
    else:
        moment = reading.day_first if column.day_first else reading.month_first
    if moment is None:
        order = "day" if column.day_first else "month"
        raise InputError(f"{quote}, but the column's dates have the {order} first.")
    days = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / timedelta(days=1)
    return days, moment.weekday(), moment.hour + moment.minute / 60, moment.timetuple().tm_yday
