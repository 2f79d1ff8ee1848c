"""Joins samples into groups, which are never split."""

import re
import unicodedata

import numpy as np
import scipy

from thorflow.data.hashing import text_id

# A spreadsheet saves 01234 as 1234, 1,234 or 1234.0.
_WHOLE_NUMBER = re.compile(r"(\d+|\d{1,3}(?:[,.'\s]\d{3})+?)(?:[.,]00?)?")

NO_NAME = 0
NO_LINKS = np.zeros((0, 2), np.uint64)


def name_id(name: str) -> int:
    spelled = unicodedata.normalize("NFC", name).strip().casefold()
    if number := _WHOLE_NUMBER.fullmatch(spelled):
        spelled = re.sub(r"\D", "", number[1]).lstrip("0") or "0"
    return text_id(f"group {spelled}") if spelled else NO_NAME


def group_ids(
    ids: np.ndarray, links: np.ndarray = NO_LINKS, names: np.ndarray | None = None
) -> np.ndarray:
    """Each sample's group. `links` are pairs of ids, also of samples that are not among these,
    and `names` has a digest of each one's patient, clip or customer.

    A group's id is the least of its names, or without any the least of its samples' ids.
    """
    names = np.zeros_like(ids) if names is None else names
    is_named = names != NO_NAME
    if not (len(links) or is_named.any()):
        return ids
    named = np.stack([ids[is_named], names[is_named]], 1)
    component = _components(ids, np.concatenate([links, named]))[0]
    order = np.lexsort((np.where(is_named, names, ids), ~is_named, component))
    _, firsts, group = np.unique(component[order], return_index=True, return_inverse=True)
    groups = np.empty_like(ids)
    groups[order] = np.where(is_named, names, ids)[order[firsts]][group]
    return groups


def linked_to(ids: np.ndarray, links: np.ndarray) -> np.ndarray:
    """The other ids that any chain of links reaches from these."""
    own, of_links = _components(np.intersect1d(ids, links), links)
    return np.setdiff1d(links[np.isin(of_links, own)], ids)


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """A number for each of `count` places, which is the same for those that pairs connect."""
    graph = scipy.sparse.coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def _components(ids: np.ndarray, links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each id, and of each link."""
    nodes, places = np.unique(np.concatenate([ids, links.ravel()]), return_inverse=True)
    pairs = places[len(ids) :].reshape(-1, 2)
    component = components(len(nodes), pairs)
    return component[places[: len(ids)]], component[pairs[:, 0]]
