"""The outcome of one check."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from thorflow.errors import ThorflowError
from thorflow.settings import Section


class Finding(Section):
    name: str
    outcome: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str = ""


def judge(name: str, sound: bool, detail: str, remedy: str) -> Finding:
    outcome: Literal["ok", "failed"] = "ok" if sound else "failed"
    return Finding(name=name, outcome=outcome, detail=detail, remedy="" if sound else remedy)


def trying(
    name: str, remedy: str, check: Callable[[], str | Iterable[Finding]]
) -> Iterator[Finding]:
    """A check that raises has failed, and the others still run."""
    try:
        result = check()
        yield from [judge(name, True, result, "")] if isinstance(result, str) else result
    except Exception as error:
        kind = "" if isinstance(error, ThorflowError) else f"{type(error).__name__}: "
        yield judge(name, False, f"{kind}{error}", remedy)
