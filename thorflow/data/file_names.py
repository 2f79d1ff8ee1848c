"""Where a prepared dataset's images came from."""

import fnmatch
import json
from collections.abc import Sequence

from thorflow.data.dataset import PreparedDataset
from thorflow.errors import CorruptError
from thorflow.storage.formats import DATASET
from thorflow.storage.relocation import with_store


def file_names(dataset: PreparedDataset, positions: Sequence[int], split: str = "val") -> list[str]:
    """Their URLs when the dataset was first prepared."""
    if (bundle := DATASET.open(dataset.folder)) is None:
        raise CorruptError(f"There is no prepared dataset at {dataset.folder.url}.")
    urls: list[str] = []
    for part in sorted(fnmatch.filter(bundle.files, f"{split}.*.files.json")):
        urls += json.loads(bundle.read(part))
    chosen = with_store([urls[position] for position in positions], dataset.folder.store)
    # A name on a disk may have bytes that are not UTF-8.
    return [url.encode(errors="replace").decode() for url in chosen]


def shared_folder(urls: list[str]) -> str:
    """A chained URL, as of a file in an archive, has its path in the middle, and stays whole."""
    if any("::" in url for url in urls):
        return ""
    folder = urls[0]
    while "/" in folder:
        folder = folder.rpartition("/")[0]
        if all(url.startswith(f"{folder}/") for url in urls):
            return f"{folder}/"
    return ""
