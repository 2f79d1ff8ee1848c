"""A source's samples as a table in the catalog's database. No image is read for it."""

import re
from collections.abc import Iterator

from thorflow.data.image_splits import check_group_names, create_samples
from thorflow.data.label_checks import refuse_two_labels, warn_of_masks, warn_of_odd_labels
from thorflow.data.sources.catalog import to_node
from thorflow.data.sources.leftovers import Leftovers
from thorflow.data.sources.notes import counted
from thorflow.data.sources.notes import some as some
from thorflow.data.sources.recognise import recognise
from thorflow.data.sources.samples import Sample, class_name
from thorflow.data.sources.source import OTHER, SAY_OUTRIGHT, Source
from thorflow.errors import InputError

_EXCLUDED, _UNMATCHED, _UNLABELLED = "excluded", "unmatched", "unlabelled"
_UNUSED = {
    _EXCLUDED: "left out by data.exclude",
    _UNMATCHED: "left out by data.include",
    _UNLABELLED: "the test split has no labels",
    OTHER: "in neither data.train_split nor data.val_split",
    "test": "a test split is kept unseen where there is a validation split",
    "train": "only validation images are read",
}
"""Why the rows that have such a split are dropped."""


class Listing:
    def __init__(self, catalog: Source, stored_side: int | None = None) -> None:
        self.stored_side = stored_side
        self.catalog, self.database, self.source = catalog, catalog.database, catalog.location
        self.count = catalog.count_samples
        self.splits = ("val",) if catalog.validation_only else ("train", "val")
        self.layout = recognise(catalog)
        catalog.notes.lead(f"Found {self.layout.kind}.")
        create_samples(catalog, map(self._without_excluded, self.layout.samples))
        catalog.check_named()
        self._settle_splits()
        refuse_two_labels(catalog)
        warn_of_masks(catalog, self.count("problem = ''"))
        self._match_spellings()
        warn_of_odd_labels(catalog, list(self._classes(self.splits[0])))
        self.holds_out = not self.count("split = 'val'")
        check_group_names(catalog)

    def classes(self) -> list[str]:
        """Those with training images not known to be unusable, in their labels' order."""
        names = {split: set(self._classes(split)) for split in self.splits}
        if unknown := sorted(names["val"] - names[self.splits[0]]):
            raise InputError(
                f"{self.source} has validation classes with no usable training image: "
                f"{some(unknown)}. Add training images, or rename those classes, or leave "
                "them out with data.exclude."
            )
        if "train" in names and len(names["train"]) < 2:
            raise InputError(
                f"{self.source} has one training class, {some(list(names['train']))}. "
                f"Training needs two. {SAY_OUTRIGHT}"
            )
        given = {name: index for index, name in enumerate(self.layout.classes)}
        numbered = all(name.isdecimal() for name in names[self.splits[0]])
        return sorted(
            names[self.splits[0]],
            key=lambda name: (given.get(name, len(given)), len(name) * numbered, name),
        )

    def _classes(self, split: str) -> Iterator[str]:
        query = "SELECT DISTINCT class FROM samples WHERE split = ? AND problem = ''"
        return (name for (name,) in self.database.execute(query, [split]))

    def _without_excluded(self, sample: Sample) -> Sample:
        if self.catalog.is_excluded(sample.node):
            return sample._replace(split=_EXCLUDED)
        return (
            sample if self.catalog.is_included(sample.node) else sample._replace(split=_UNMATCHED)
        )

    def _settle_splits(self) -> None:
        """Leaves the rows of `splits` alone in the table, and accounts for all else."""
        source, execute = self.catalog, self.database.execute
        self._pass_over_unlabelled_test()
        present = {split for (split,) in execute("SELECT DISTINCT split FROM samples")}
        held_out = next((split for split in ("val", "test") if split in present), None)
        is_split = held_out or not source.validation_only
        for old, new in ({"": "train", held_out: "val"} if is_split else {"": "val"}).items():
            execute("UPDATE samples SET split = ? WHERE split = ?", [new, old])
        if not source.is_one_file:
            execute("CREATE INDEX places ON samples (volume, path)")
            Leftovers(source, self.layout.kind, bool(held_out)).account()
            execute("DROP INDEX places")
        others, first = "FROM samples WHERE split NOT IN (?, 'val')", self.splits[:1]
        query = f"SELECT split, count(*), volume, min(path) {others} GROUP BY split"
        for split, count, *place in execute(query, first).fetchall():
            images = f"{counted(count, 'image')}, such as {source.shown(to_node((*place, 0)))}"
            source.notes.leave(self.source, f"{images}: {_UNUSED[split]}")
        execute(f"DELETE {others}", first)
        if not self.count(f"split = '{first[0]}'"):
            if patterns := [_UNUSED[each] for each in (_EXCLUDED, _UNMATCHED) if each in present]:
                raise InputError(
                    f"{self.source} has no {first[0]} images that are not {' or '.join(patterns)}."
                )
            raise InputError(
                f"The data source {self.source} has no {first[0]}/ folder, nor any other labelled "
                f"{first[0]} images. Put them in {first[0]}/<class>/. {SAY_OUTRIGHT}"
            )

    def _pass_over_unlabelled_test(self) -> None:
        """A competition's has no labels, or one for all: -1, or a folder called unknown."""
        query = "SELECT DISTINCT class FROM samples WHERE split = 'test' AND class != '' LIMIT 2"
        names = {name.casefold() for (name,) in self.database.execute(query)}
        training = {name.casefold() for split in ("train", "") for name in self._classes(split)}
        if not names or (len(names) == 1 and training and names.isdisjoint(training)):
            self.database.execute(
                "UPDATE samples SET split = ? WHERE split = 'test'", [_UNLABELLED]
            )

    def _match_spellings(self) -> None:
        """val/Sea_Lion is train/sea lion, if no other class is spelled like that."""
        known = set(map(class_name, self.layout.spellings)) or set(self._classes("train"))
        alike: dict[str, list[str]] = {}
        for name in known:
            alike.setdefault(loosely(name), []).append(name)
        renamed = {
            name: matches[0]
            for name in sorted(set(self._classes("val")) - known)
            if len(matches := alike.get(loosely(name), [])) == 1
        }
        if renamed:
            self.database.create_function("spelled", 1, lambda name: renamed.get(name, name))
            self.database.execute("UPDATE samples SET class = spelled(class) WHERE split = 'val'")
            pairs = some([f"{old} is {new}" for old, new in renamed.items()])
            self.catalog.notes.decide(f"Validation spells some classes another way: {pairs}.")


def loosely(name: str) -> str:
    return re.sub(r"[ _-]+", " ", name.casefold())
