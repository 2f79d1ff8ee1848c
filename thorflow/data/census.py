"""Counts a source's files by what became of them."""

from thorflow.data.sources.archives import is_archive, is_place
from thorflow.data.sources.source import Source
from thorflow.records.preparation import FileCounts

_UNLISTED_FOLDERS = (
    "SELECT count(*) FROM nodes AS own WHERE size < 0 AND NOT EXISTS "
    "(SELECT 1 FROM nodes WHERE volume = own.volume AND folder = own.path)"
)


def count_files(source: Source, samples: int, unusable: int = 0) -> FileCounts:
    """`samples` are the files that are samples, or hold some. It lists no further folder."""
    holders = set(source.holders.values())
    annotations = sum(not is_place(node) for node in source.used - holders)
    if source.file:  # What lies beside it is not the source's.
        left_out = unusable
        folders = 0
    else:
        (listed,) = source.database.execute("SELECT count(*) FROM nodes WHERE size >= 0").fetchone()
        # A table may name images that lie elsewhere.
        left_out = max(0, listed - sum(map(is_archive, holders)) - samples - annotations)
        (folders,) = source.database.execute(_UNLISTED_FOLDERS).fetchone()
    return FileCounts(
        total=samples + annotations + left_out,
        samples=samples,
        annotations=annotations,
        left_out=left_out,
        folders_left_out=folders,
    )


def count_image_files(source: Source) -> FileCounts:
    """From the table `samples`. A file of records counts once."""
    query = "SELECT volume, count(DISTINCT path) FROM samples WHERE problem = '' GROUP BY volume"
    samples = 0
    for volume, count in source.database.execute(query):
        holder = source.holders.get(volume)
        samples += 1 if holder and not is_archive(holder) else count
    return count_files(source, samples, source.count_samples("problem != ''"))
