"""Finds the fingerprints that lie nearest to some, with Faiss."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from thorflow.data.copies.fingerprints import search_vectors

NEAREST = 8
_REACH = 0.22
_AT_ONCE = 8192
_MOST_EXACT_PAIRS = 4e8
_MOST_EXACT_QUERIES = 2000
"""For fewer, comparing each with all takes less time than building an index."""
_CELL = 128
_PROBED_CELLS = 8
_MOST_SCANNED = 4096
"""For one query, even where thousands of look-alikes share a cell."""


class Neighbours:
    def __init__(self, fingerprints: np.ndarray, queries: int) -> None:
        """`queries` is about how many will be asked for."""
        import faiss  # Its OpenMP must stay out of the ranks, which import the workloads too.

        self._fingerprints = fingerprints
        sample = search_vectors(fingerprints[:: -(-len(fingerprints) // 2**16)])
        is_few = queries <= _MOST_EXACT_QUERIES or queries * len(fingerprints) <= _MOST_EXACT_PAIRS
        self._index: Any = faiss.IndexFlatL2(sample.shape[1]) if is_few else self._cells(sample)
        for start in range(0, len(fingerprints), _AT_ONCE):
            self._index.add(search_vectors(fingerprints[start : start + _AT_ONCE]))

    def pairs(self, queries: np.ndarray, count: int) -> Iterator[np.ndarray]:
        """Rows of a query's place and a neighbour's: its nearest few, and up to `count` within
        a crop's reach. Among look-alikes, many lie nearer to a photo than its cropped copy."""
        step = max(1, 8 * _AT_ONCE // count)
        for start in range(0, len(queries), step):
            asked = queries[start : start + step]
            vectors = search_vectors(self._fingerprints[asked])
            distances, found = self._index.search(vectors, count + 1)
            found[(distances > _REACH) & (np.arange(count + 1) > NEAREST)] = -1
            pairs = np.stack([np.repeat(asked, count + 1), found.ravel()], 1)
            yield pairs[(pairs[:, 1] >= 0) & (pairs[:, 0] != pairs[:, 1])]

    def _cells(self, sample: np.ndarray) -> Any:
        """Cells of a fixed size, found through a graph, make a search take logarithmic time."""
        import faiss

        width = sample.shape[1]
        centres = search_vectors(self._fingerprints[::_CELL])
        graph = faiss.IndexHNSWFlat(width, 16)
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)  # Several threads build another graph each time.
        graph.add(centres)
        faiss.omp_set_num_threads(threads)
        kind = faiss.ScalarQuantizer.QT_8bit
        index = faiss.IndexIVFScalarQuantizer(
            graph, width, len(centres), kind, faiss.METRIC_L2, False
        )
        index.train(sample)
        index.nprobe = _PROBED_CELLS
        index.max_codes = _MOST_SCANNED
        return index
