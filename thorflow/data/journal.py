"""Which of a source's files each shard holds. After a change or a kill, only others are read."""

import sqlite3
from typing import Any

import numpy as np

from thorflow.data.shards import stored_shards
from thorflow.records.dataset import JournalEntry
from thorflow.storage.arrays import from_text, to_text
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.formats import JOURNAL_ENTRY

KEY_BYTES = 16
PLACE = ("offset", "length", "height", "width", "raw")
_ROW = np.dtype([("key", f"V{KEY_BYTES}"), ("file_sha256", "V32"), *((n, "<i4") for n in PLACE)])


class Journal:
    """Keeps the table `stored` and the source's entries in the store in step."""

    def __init__(self, database: sqlite3.Connection, store: Folder, source: str) -> None:
        self._database = database
        self._folder = store / "sources" / digest(source)
        database.execute(
            f"CREATE TABLE stored (shard, key PRIMARY KEY, file_sha256, {', '.join(PLACE)}) "
            "WITHOUT ROWID"
        )
        self.shards: list[str] = []
        present = stored_shards(store)
        for name in self._folder.children():
            entry = JOURNAL_ENTRY.read_if_whole(self._folder, name)
            if entry and entry.shard in present:
                rows = from_text(entry.files, _ROW).tolist()
                self._insert(entry.shard, rows)
            else:
                self._folder.delete(name)

    def add(self, shard: str, rows: list[tuple[Any, ...]]) -> None:
        """Each row has a key, the file's SHA-256 and its `PLACE`."""
        entry = JournalEntry(shard=shard, files=to_text(np.array(rows, _ROW)))
        JOURNAL_ENTRY.write(self._folder, f"{digest(entry.model_dump())}.json", entry)
        self._insert(shard, rows)

    def _insert(self, shard: str, rows: list[tuple[Any, ...]]) -> None:
        self.shards.append(shard)
        marks = ", ?" * (2 + len(PLACE))
        query = f"INSERT OR REPLACE INTO stored VALUES ({len(self.shards) - 1}{marks})"
        self._database.executemany(query, rows)
