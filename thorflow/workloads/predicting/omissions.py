"""What a prediction of many inputs has no answer for."""

import logging

from thorflow.data.sources.samples import printable
from thorflow.errors import InputError
from thorflow.records.preparation import Skipped

MOST_LISTED = 1000

log = logging.getLogger(__name__)


class Omissions:
    """Logs and counts all of them, and lists the first thousand."""

    def __init__(self) -> None:
        self.failed = 0
        """How many inputs could not be read."""
        self.first_error = ""
        self.skipped: list[Skipped] = []

    def unreadable(self, path: str, error: InputError) -> None:
        self.failed += 1
        self.first_error = self.first_error or str(error)
        log.warning("%s", printable(str(error)))
        self._list(path, str(error))

    def left_out(self, path: str, reason: str) -> None:
        """For what is no input at all, such as a table's title or a text file among photos."""
        log.warning("%s: %s.", printable(path), printable(reason))
        self._list(path, reason)

    def _list(self, path: str, reason: str) -> None:
        if len(self.skipped) < MOST_LISTED:
            self.skipped.append(Skipped(path=printable(path), reason=printable(reason)))


class NoneUnreadable(Omissions):
    """For a caller that matches answers to inputs by their order."""

    def unreadable(self, path: str, error: InputError) -> None:
        raise error
