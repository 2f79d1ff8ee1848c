"""The pairs of images in a store that are known to show the same photo."""

import numpy as np

from thorflow.data.groups import NO_LINKS
from thorflow.records.dataset import CopyLinks
from thorflow.storage.arrays import from_text, to_text
from thorflow.storage.document import digest
from thorflow.storage.folder import Folder
from thorflow.storage.formats import COPY_LINKS


def stored_links(store: Folder) -> np.ndarray:
    """A row of two ids for each."""
    folder = store / "copies" / "links"
    parts = (COPY_LINKS.read_if_whole(folder, name) for name in folder.children())
    links = [from_text(part.pairs, "<u8").reshape(-1, 2) for part in parts if part]
    return np.concatenate([NO_LINKS, *links])


def add_links(store: Folder, links: np.ndarray) -> str:
    """Returns the name of their file."""
    part = CopyLinks(pairs=to_text(links))
    name = f"{digest(part.pairs)}.json"
    COPY_LINKS.write(store / "copies" / "links", name, part)
    return name


def has_links(store: Folder, name: str) -> bool:
    return COPY_LINKS.read_if_whole(store / "copies" / "links", name) is not None
