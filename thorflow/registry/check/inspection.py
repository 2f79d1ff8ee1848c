"""What one check of a store has found, and the means by which it repairs."""

from collections.abc import Callable
from typing import Literal

from thorflow.errors import CorruptError, ThorflowError
from thorflow.records.record import Record
from thorflow.storage.bundle import BundleFormat
from thorflow.storage.document import timestamp
from thorflow.storage.folder import Folder

Kind = Literal["damaged", "orphan", "leftover"]
LOST_AND_FOUND = "lost+found"


class Problem(Record):
    kind: Kind
    path: str
    """From the store's top."""
    detail: str
    repaired: bool = False
    outcome: str = ""
    """What the repair did, or why it could not."""


class Inspection:
    def __init__(self, store: Folder, repair: bool) -> None:
        self.store = store
        self.repair = repair
        self.problems: list[Problem] = []
        self._aside = f"{LOST_AND_FOUND}/{timestamp().replace(':', '')[:17]}"

    def found(self, kind: Kind, url: str, detail: str, mend: Callable[[], str]) -> None:
        """`mend` says what it did, or raises."""
        repaired = False
        outcome = ""
        if self.repair:
            try:
                repaired = True
                outcome = mend()
            except ThorflowError as error:
                outcome = str(error)
        detail = detail.replace(f"{url} is", "It is").replace(f"{url}/", "")
        path = self._path(url)
        self.problems.append(
            Problem(kind=kind, path=path, detail=detail, repaired=repaired, outcome=outcome)
        )

    def set_aside(self, url: str) -> str:
        """Moves a file or a folder to lost+found. Nothing damaged is ever just deleted."""
        path = self._path(url)
        folder = Folder(url)
        inside = folder.files()
        for file in [f"{path}/{name}" for name in inside] or [path]:
            if (data := self.store.read(file)) is not None:
                self.store.write(f"{self._aside}/{file}", data)
        if inside:
            folder.remove()
        else:
            self.store.delete(path)
        return f"Moved to {self._aside}."

    def _path(self, url: str) -> str:
        return url.removeprefix(f"{self.store.url}/")


def damage_in(bundle_format: BundleFormat, folder: Folder) -> str | None:
    """It reads every file. A folder without a manifest is not damaged, only unfinished."""
    try:
        if bundle := bundle_format.open(folder):
            bundle.verify()
    except CorruptError as error:
        return str(error)
    return None
