"""Which of a source's files each shard holds. After a change or a kill, only others are read."""

import sqlite3
from typing import Any

import numpy as np

from thorflow.data.pixel_mapping import Traits
from thorflow.data.shards import stored_shards
from thorflow.records.dataset import JournalEntry
from thorflow.storage.arrays import from_text, to_text
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.formats import JOURNAL_ENTRY

KEY_BYTES = 16
PLACE = ("offset", "length", "height", "width", "raw")
_ROW = np.dtype([("key", f"V{KEY_BYTES}"), ("file_sha256", "V32"), *((n, "<i4") for n in PLACE)])
_TRAITS = np.dtype([("key", f"V{KEY_BYTES}"), *((name, "<f4") for name in Traits._fields)])


class Journal:
    """Keeps the tables `stored` and `traits` and the source's entries in the store in step."""

    def __init__(self, database: sqlite3.Connection, store: Folder, source: str) -> None:
        self._database = database
        self._folder = store / "sources" / digest(source)
        database.execute(
            f"CREATE TABLE stored (shard, key PRIMARY KEY, file_sha256, {', '.join(PLACE)}, "
            "is_examined) WITHOUT ROWID"
        )
        database.execute(f"CREATE TABLE traits (key PRIMARY KEY, {', '.join(Traits._fields)})")
        self.shards: list[str] = []
        present = stored_shards(store)
        for name in self._folder.children():
            entry = JOURNAL_ENTRY.read_if_whole(self._folder, name)
            if entry and entry.shard in present:
                self._insert(entry)
            else:
                self._folder.delete(name)

    def add(self, shard: str, rows: list[tuple[Any, ...]], traits: dict[bytes, Traits]) -> None:
        """Each row has a key, the file's SHA-256 and its `PLACE`."""
        odd = [(key, *own) for key, own in traits.items() if own.needs_mapping or own.has_pages]
        entry = JournalEntry(
            shard=shard,
            files=to_text(np.array(rows, _ROW)),
            traits=to_text(np.array(odd, _TRAITS)),
        )
        JOURNAL_ENTRY.write(self._folder, f"{digest(entry.model_dump())}.json", entry)
        self._insert(entry)

    def traits(self) -> np.ndarray:
        """A row for each usable sample that has any."""
        query = (
            f"SELECT {', '.join(Traits._fields)} FROM samples JOIN traits USING (key) "
            "WHERE problem = ''"
        )
        rows = self._database.execute(query).fetchall()
        return np.array(rows, float).reshape(-1, len(Traits._fields))

    def _insert(self, entry: JournalEntry) -> None:
        self.shards.append(entry.shard)
        is_examined = entry.traits is not None
        values = f"{len(self.shards) - 1}{', ?' * (2 + len(PLACE))}, {is_examined}"
        query = f"INSERT OR {'REPLACE' if is_examined else 'IGNORE'} INTO stored VALUES ({values})"
        self._database.executemany(query, from_text(entry.files, _ROW).tolist())
        query = f"INSERT OR REPLACE INTO traits VALUES (?{', ?' * len(Traits._fields)})"
        self._database.executemany(query, from_text(entry.traits or "", _TRAITS).tolist())
