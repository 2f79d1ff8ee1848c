"""Holds out a share of each class. The store remembers each image's side, so that one which a
champion was trained on never turns up in a later night's validation."""

import base64
import hashlib
import sqlite3

import numpy as np

from thorflow.records.dataset import Holdout
from thorflow.settings import SourceSettings
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.formats import HOLDOUT

_PARTS = 16


def hold_out(
    database: sqlite3.Connection, store: Folder, source: str, settings: SourceSettings
) -> None:
    """Moves rows of `samples` from train to val."""
    share, seed = settings.validation_share, settings.split_seed
    folder = store / "sides" / digest([source, share, seed])
    database.execute("CREATE TABLE holdout (name_digest INTEGER PRIMARY KEY, split)")
    for part in range(_PARTS):
        # Without a part its images are dealt anew. The gate leaves out any that change sides.
        for split, digests in HOLDOUT.read_if_whole(folder, f"{part}.json") or ():
            known = np.frombuffer(base64.b64decode(digests), "<i8").tolist()
            database.executemany("INSERT INTO holdout VALUES (?, ?)", ((n, split) for n in known))

    database.create_function(
        "seeded", 1, lambda name_digest: hashlib.sha256(f"{seed}/{name_digest}".encode()).digest()
    )
    # New images fill what their class lacks of its share. One of each class stays for training.
    database.execute(
        """
        INSERT OR IGNORE INTO holdout
        SELECT name_digest,
               CASE WHEN held + place <= min(size - 1, max(1, round(size * ?)))
                    THEN 'val' ELSE 'train' END
        FROM (
            SELECT name_digest, holdout.split AS side, count(*) OVER classes AS size,
                   total(holdout.split = 'val') OVER classes AS held,
                   row_number() OVER (PARTITION BY class, holdout.split
                                      ORDER BY seeded(name_digest)) AS place
            FROM samples LEFT JOIN holdout USING (name_digest) WHERE problem = ''
            WINDOW classes AS (PARTITION BY class)
        ) WHERE side IS NULL
        """,
        [share],
    )
    database.execute(
        "UPDATE samples SET split = 'val' "
        "WHERE name_digest IN (SELECT name_digest FROM holdout WHERE split = 'val')"
    )
    for part in range(_PARTS):
        content = {}
        for split in ("train", "val"):
            query = "SELECT name_digest FROM holdout WHERE split = ? AND name_digest % ? = ?"
            rows = np.array(database.execute(query, [split, _PARTS, part]).fetchall(), "<i8")
            content[split] = base64.b64encode(rows.tobytes()).decode()
        HOLDOUT.write(folder, f"{part}.json", Holdout(**content))
