"""What one cell says, taken by itself, as a number."""

import math
import re
from typing import NamedTuple

MISSING = ("", "?")
OTHER_MARK = {".": ",", ",": "."}
GAPS = {*MISSING, "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "(null)", "\\n"}
"""In lower case, as programs write a missing value."""
_NO_NUMBER = {
    *GAPS, "none", "nil", "missing", "unknown", "n.a.", "-", "--", "–", "—", ".", "..",
    "#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?",
}  # fmt: skip
_SPELLINGS = str.maketrans("\xa0\u202f\u2009'’−０１２３４５６７８９．，－", "     -0123456789.,-")
_CURRENCY = "[$€£¥₹]"
# Other letters need a space before them: 4G and 12b are names.
_ATTACHED_UNIT = f"{_CURRENCY}|%|°[CF]?|[kcm]m|[km]g|ml|ms|lbs?|[kKMGT]B"
_WRITTEN = re.compile(
    rf"(?P<sign>[-+]?)(?:(?P<before>{_CURRENCY}|USD|EUR|GBP|CHF) ?)?(?P<late_sign>-?)"
    r"(?P<digits>[0-9.,]+(?: [0-9][0-9.,]*)*(?:[eE][-+]?[0-9]+)?)"
    rf"(?P<after> ?(?:{_ATTACHED_UNIT})| [^\W\d_][\w/]*)?"
)
_GROUPED = re.compile(
    r"[1-9][0-9]{0,2}(?:(?:,[0-9]{2})+(?=,))?"  # India groups in twos, but for the last three.
    r"(?P<thousands>[., ])[0-9]{3}(?:(?P=thousands)[0-9]{3})*"
    r"(?:(?!(?P=thousands))(?P<decimal>[.,])[0-9]*)?"
)


class Number(NamedTuple):
    value: float
    """NaN if it is missing."""
    decimal: str = ""
    """The decimal mark that it shows, or that its thousands mark implies."""
    ambiguous: str = ""
    """Its one mark, if that could be either, as in 1,250. `value` then takes it for decimal."""
    unit: str = ""

    def read_with(self, decimal: str) -> float:
        """Its value in a column that has this decimal mark."""
        return self.value if self.ambiguous in ("", decimal) else round(self.value * 1000)


def parse(cell: str) -> Number | None:
    """None for text."""
    if cell.lower() in _NO_NUMBER:
        return Number(math.nan)
    try:
        number = _written(cell) or Number(float(cell))
    except ValueError:
        return None
    return number if math.isfinite(number.value) else None


def is_missing(cell: str) -> bool:
    return cell.lower() in _NO_NUMBER


def _written(cell: str) -> Number | None:
    whole, point, fraction = cell.removeprefix("-").partition(".")
    if (whole + fraction).isdecimal():  # the common case, quickly
        if len(fraction) == 3 and 0 < len(whole) <= 3 and whole[0] != "0":
            return Number(float(cell), "", point)
        return Number(float(cell), point)
    if cell.startswith("(") and cell.endswith(")"):  # as accountants write a loss
        cell = f"-{cell[1:-1]}"
    match = _WRITTEN.fullmatch(cell.translate(_SPELLINGS))
    if match is None:
        return None
    sign = match["sign"] + match["late_sign"]
    digits = match["digits"]
    unit = (match["before"] or "") + (match["after"] or "").strip()
    decimal = next((mark for mark in OTHER_MARK if mark in digits), "")
    if grouped := _GROUPED.fullmatch(digits):
        thousands = grouped["thousands"]
        if thousands == decimal and not grouped["decimal"] and digits.count(decimal) == 1:
            return Number(float(sign + digits.replace(",", ".")), "", decimal, unit)
        decimal = grouped["decimal"] or OTHER_MARK.get(thousands, "")
        digits = digits.replace(thousands, "")
    return Number(float(sign + digits.replace(",", ".")), decimal, "", unit)
