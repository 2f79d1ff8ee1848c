"""Chooses a dataset's pixel mapping, and refuses a dataset that shows nothing."""

import numpy as np

from thorflow.data.copies.placed import small_pixels
from thorflow.data.journal import Journal
from thorflow.data.ledger import counted
from thorflow.data.pixel_mapping import PLAIN, FixedMapping, mapping_for
from thorflow.data.sources.source import Source
from thorflow.errors import InputError
from thorflow.storage.folder import Folder

_MOST_NOISE = 1


def choose_mapping(source: Source, journal: Journal) -> FixedMapping:
    traits = journal.traits()
    mapping = mapping_for(traits)
    if with_pages := int(traits[:, -1].sum()):
        source.ledger.warn(
            f"Only the first page or frame is used of {counted(with_pages, 'image')} with several."
        )
    if source.validation_only:  # The model's own mapping counts.
        return mapping
    if mapping.value_range:
        source.ledger.decide(
            "In 16-bit and float images, {:g} is black and {:g} white.".format(*mapping.value_range)
        )
    if mapping.background != PLAIN.background:
        shade = "grey" if mapping.background else "black"
        source.ledger.decide(f"Transparent parts are {shade}, as white would hide what is drawn.")
    return mapping


def refuse_blank(
    source: Source, store: Folder, journal: Journal, images: np.ndarray, mapping: FixedMapping
) -> None:
    """It reads `PLACED` images until it has seen two colours, which mostly takes one."""
    colour = None
    for image in images:
        pixels = small_pixels(store, journal.shards, image, mapping)
        if pixels is None:
            return
        colour = pixels[0, 0].astype(int) if colour is None else colour
        if np.abs(pixels - colour).max() > _MOST_NOISE:
            return
    if len(images) > 1:
        raise InputError(
            f"All {len(images):,} images of {source.location} are blank, in one and the same "
            "colour, so there is nothing to learn. Check how they were exported."
        )
