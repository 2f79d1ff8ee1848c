"""The target of an image that has one class."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from thorflow.data.dataset import FINGERPRINT_VERSION
from thorflow.data.index import StoredImage
from thorflow.data.ledger import counted, some
from thorflow.data.readers.folders import samples_of
from thorflow.data.readers.leftovers import ONE_SET, Leftovers
from thorflow.data.readers.reader import Layout
from thorflow.data.readers.webdataset import is_shard
from thorflow.data.sources.by_products import A_MASK
from thorflow.data.sources.catalog import to_node
from thorflow.data.sources.samples import Sample, class_name, loosely
from thorflow.data.sources.source import EXCLUDED, NOT_INCLUDED, OTHER, SAY_OUTRIGHT
from thorflow.data.targets.images import ImageTarget
from thorflow.data.targets.label_checks import refuse_amounts, refuse_two_labels, warn_of_odd_labels
from thorflow.data.targets.masks import MASK, refuse_other_tasks, set_masks_aside
from thorflow.errors import InputError

_EXCLUDED = "excluded"
_UNMATCHED = "unmatched"
_UNLABELLED = "unlabelled"
_UNUSED = {
    _EXCLUDED: EXCLUDED,
    _UNMATCHED: NOT_INCLUDED,
    MASK: A_MASK,
    _UNLABELLED: "the test split has no labels",
    OTHER: "in neither data.train_split nor data.val_split",
    "test": "a test split is kept unseen where there is a validation split",
    "train": "only validation images are read",
}
"""Why the rows that have such a split are dropped."""


class ClassTarget(ImageTarget):
    name = "class"
    is_class = True

    def samples(self) -> Iterable[Sample]:
        self._layout = self._recognise()
        self.mean = self._layout.mean
        self.source.ledger.lead(f"Found {self._layout.kind}.")
        return map(self._without_excluded, self._layout.samples)

    def settle(self) -> None:
        source = self.source
        source.check_named()
        refuse_other_tasks(source)
        set_masks_aside(source)
        self._settle_splits()
        refuse_two_labels(source)
        self._match_spellings()
        classes = list(self._classes(source.splits[0]))
        refuse_amounts(source, classes)
        warn_of_odd_labels(source, classes)

    def check(self) -> None:
        super().check()
        self.classes(iter(()))

    def digest(self, position: int, class_name: str) -> bytes:
        return f"{class_name}\0".encode()

    def columns(
        self, images: Sequence[StoredImage], labels: Mapping[str, int]
    ) -> dict[str, np.ndarray]:
        return {"label": np.array([labels[image.class_name] for image in images], np.int32)}

    def identity(self, classes: Sequence[str]) -> list[Any]:
        return [FINGERPRINT_VERSION, classes, self.mean]

    def classes(self, images: Iterator[StoredImage]) -> list[str]:
        """Those with training images not known to be unusable, in their labels' order."""
        names = {split: set(self._classes(split)) for split in self.source.splits}
        if unknown := sorted(names["val"] - names[self.source.splits[0]]):
            raise InputError(
                f"{self.source.location} has validation classes with no usable training image: "
                f"{some(unknown)}. Add training images, or rename those classes, or leave "
                "them out with data.exclude."
            )
        if "train" in names and len(names["train"]) < 2:
            raise InputError(
                f"{self.source.location} has one training class, {some(list(names['train']))}. "
                f"Training needs two. {SAY_OUTRIGHT}"
            )
        given = {name: index for index, name in enumerate(self._layout.classes)}
        numbered = all(name.isdecimal() for name in names[self.source.splits[0]])
        return sorted(
            names[self.source.splits[0]],
            key=lambda name: (given.get(name, len(given)), len(name) * numbered, name),
        )

    def _recognise(self) -> Layout:
        source = self.source
        if is_shard(source, root := source.open()):
            source.file = root
            return Layout("a WebDataset shard", samples_of(source, root, "", [], []))
        layout, folder, entries = self.find_layout()
        if layout:
            return layout
        if source.file:
            raise InputError(
                f"The data source {source.url(root)} is not a folder, archive, table, map file or "
                "any other kind that Thorflow reads. data.format can say which kind it is."
            )
        if any(node.name.startswith("data_batch_") for node in entries):
            raise InputError(
                f"{source.location} is CIFAR's Python version, which is pickled. "
                "Get the binary one."
            )
        source.check_named(["labels_file", "classes_file"])
        return Layout(ONE_SET, samples_of(source, folder, "", entries, []))

    def _classes(self, split: str) -> Iterator[str]:
        query = "SELECT DISTINCT class FROM samples WHERE split = ? AND problem = ''"
        return (name for (name,) in self.source.database.execute(query, [split]))

    def _without_excluded(self, sample: Sample) -> Sample:
        if self.source.is_excluded(sample.node):
            return sample._replace(split=_EXCLUDED)
        return sample if self.source.is_included(sample.node) else sample._replace(split=_UNMATCHED)

    def _settle_splits(self) -> None:
        """Leaves the rows of `splits` alone in the table, and accounts for all else."""
        source = self.source
        execute = self.source.database.execute
        self._pass_over_unlabelled_test()
        present = {split for (split,) in execute("SELECT DISTINCT split FROM samples")}
        held_out = next((split for split in ("val", "test") if split in present), None)
        is_split = held_out or not source.validation_only
        for old, new in ({"": "train", held_out: "val"} if is_split else {"": "val"}).items():
            execute("UPDATE samples SET split = ? WHERE split = ?", [new, old])
        if not source.file:
            execute("CREATE INDEX places ON samples (volume, path)")
            Leftovers(source, self._layout.kind, bool(held_out)).account()
            execute("DROP INDEX places")
        others = "FROM samples WHERE split NOT IN (?, 'val')"
        first = self.source.splits[:1]
        query = f"SELECT split, count(*), volume, min(path) {others} GROUP BY split"
        for split, count, *place in execute(query, first).fetchall():
            images = f"{counted(count, 'image')}, such as {source.shown(to_node((*place, 0)))}"
            source.ledger.leave(source.location, f"{images}: {_UNUSED[split]}")
        execute(f"DELETE {others}", first)
        if not source.count_samples(f"split = '{first[0]}'"):
            if patterns := [_UNUSED[each] for each in (_EXCLUDED, _UNMATCHED) if each in present]:
                raise InputError(
                    f"{source.location} has no {first[0]} images that are not "
                    f"{' or '.join(patterns)}."
                )
            raise InputError(
                f"The data source {source.location} has no {first[0]}/ folder, nor any other "
                f"labelled {first[0]} images. Put them in {first[0]}/<class>/. {SAY_OUTRIGHT}"
            )

    def _pass_over_unlabelled_test(self) -> None:
        """A competition's has no labels, or one for all: -1, or a folder called unknown."""
        query = "SELECT DISTINCT class FROM samples WHERE split = 'test' AND class != '' LIMIT 2"
        names = {name.casefold() for (name,) in self.source.database.execute(query)}
        training = {name.casefold() for split in ("train", "") for name in self._classes(split)}
        if not names or (len(names) == 1 and training and names.isdisjoint(training)):
            self.source.database.execute(
                "UPDATE samples SET split = ? WHERE split = 'test'", [_UNLABELLED]
            )

    def _match_spellings(self) -> None:
        """val/Sea_Lion is train/sea lion, if no other class is spelled like that."""
        known = set(map(class_name, self._layout.spellings)) or set(self._classes("train"))
        alike: dict[str, list[str]] = {}
        for name in known:
            alike.setdefault(loosely(name), []).append(name)
        renamed = {
            name: matches[0]
            for name in sorted(set(self._classes("val")) - known)
            if len(matches := alike.get(loosely(name), [])) == 1
        }
        if renamed:
            self.source.database.create_function("spelled", 1, lambda name: renamed.get(name, name))
            self.source.database.execute(
                "UPDATE samples SET class = spelled(class) WHERE split = 'val'"
            )
            pairs = some([f"{old} is {new}" for old, new in renamed.items()])
            self.source.ledger.decide(f"Validation spells some classes another way: {pairs}.")
