"""What the targets share whose labels are the names of folders, or the cells of a table."""

from collections.abc import Iterable, Iterator, Mapping

from thorflow.data.ledger import counted
from thorflow.data.readers.folders import samples_of
from thorflow.data.readers.leftovers import ONE_SET, Leftovers
from thorflow.data.readers.reader import Layout
from thorflow.data.readers.webdataset import is_shard
from thorflow.data.sources.by_products import A_MASK
from thorflow.data.sources.catalog import to_node
from thorflow.data.sources.samples import Sample
from thorflow.data.sources.source import EXCLUDED, NOT_INCLUDED, OTHER, SAY_OUTRIGHT
from thorflow.data.targets.images import ImageTarget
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


class LabelTarget(ImageTarget):
    name = "class"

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

    def cells(self) -> list[tuple[int, str, str]]:
        """Each usable image's position, its label as it is written, and where that is."""
        query = "SELECT rowid - 1, class, line FROM samples WHERE problem = ''"
        return self.source.database.execute(query).fetchall()

    def hold_out_by(self, strata: Mapping[int, str]) -> None:
        """By position. Each gets its share of the validation images."""
        query = "UPDATE samples SET class = ? WHERE rowid = ? + 1"
        self.source.database.executemany(query, ((name, at) for at, name in strata.items()))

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
