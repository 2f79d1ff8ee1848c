"""Keeps a training job's compiled graphs for the next job with the same ones.

MindSpore's cache knows a graph only by its place in the order of compilation, and would run another
job's without a word. So it is on for one job in a process, in the rank's scratch folder, and
entries are copied in and out here.
"""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from thorflow.cluster.plan import GRAPHS_VARIABLE
from thorflow.errors import ThorflowError
from thorflow.parallel.collectives import world
from thorflow.records.record import Record
from thorflow.storage.bundle import BundleFormat
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.provenance import provenance
from thorflow.storage.user_cache import cache_root, describe_unwritable

KEPT_ENTRIES = 64
_GRAPHS = BundleFormat("graphs", Record)
_ENABLE = "MS_COMPILER_CACHE_ENABLE"

log = logging.getLogger(__name__)


@contextlib.contextmanager
def reused_graphs(job: Any) -> Iterator[Callable[[], None]]:
    """`job` must decide the graphs and their order. Yields what to call after a compilation."""
    scratch = os.environ.get(GRAPHS_VARIABLE)
    own = Path(scratch or "", f"rank_{world()[0]}", "graph_cache")
    if job is None or scratch is None or own.exists():
        yield lambda: None
        return
    cache = cache_root() / "graphs"
    entry = Folder(str(cache / digest([job, world(), provenance()])))
    known = _fetch(entry)
    own.mkdir(parents=True)
    for name, data in known.items():
        (own / name).write_bytes(data)

    has_warned = False

    def keep() -> None:
        nonlocal has_warned
        try:
            files = {file.name: file.read_bytes() for file in own.iterdir()}
            if files != known:
                cache.mkdir(parents=True, exist_ok=True)
                _GRAPHS.write(entry, files, Record())
        except (OSError, ThorflowError) as error:  # Without a cache it is only slower.
            if not has_warned:
                log.warning(
                    "Each run compiles its graphs anew. %s", describe_unwritable(cache, error)
                )
            has_warned = True
        with contextlib.suppress(OSError, ThorflowError):  # Other ranks evict at the same time.
            os.utime(entry.path)
            for old in sorted(cache.iterdir(), key=os.path.getmtime)[:-KEPT_ENTRIES]:
                Folder(str(old)).remove()

    os.environ[_ENABLE] = "1"
    try:
        yield keep
    finally:
        del os.environ[_ENABLE]


def _fetch(entry: Folder) -> dict[str, bytes]:
    with contextlib.suppress(OSError, ThorflowError):
        if bundle := _GRAPHS.open(entry):
            files = {name: bundle.read(name) for name in bundle.files}
            log.info("Reusing compiled graphs")
            return files
    return {}
