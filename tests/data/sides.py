"""Writes sources of images, and reads back on which side each file is."""

import json

from thorflow.data.dataset import PreparedDataset
from thorflow.data.file_names import file_names
from thorflow.data.prepare import prepare
from thorflow.settings import SourceSettings


def save(source, images, **options):
    for path, image in images.items():
        (source / path).parent.mkdir(parents=True, exist_ok=True)
        image.save(source / path, **options)


class Prepared:
    def __init__(self, source, store, prepare=prepare, **settings):
        self.data = prepare(str(source), str(store), settings=SourceSettings(**settings))
        self.dataset = PreparedDataset(str(store), self.data.fingerprint)
        self.said = json.dumps([self.data.decisions, self.data.warnings])
        self.side, self.group, self.id = {}, {}, {}
        for split in self.dataset.splits:
            samples = self.dataset.samples(split)
            # The dataset may be older than tonight's names.
            for at, url in enumerate(file_names(self.dataset, range(len(samples)), split)):
                name = url.removeprefix(f"{source}/")
                self.side[name] = split
                self.group[name] = samples.groups[at]
                self.id[name] = samples.ids[at]

    def ids(self, split):
        return set(self.dataset.samples(split).ids.tolist())

    def names(self, split):
        return sorted(name for name, side in self.side.items() if side == split)

    def sides_by(self, group_of):
        """For each of the true groups, the sides that it is on."""
        found = {}
        for name, side in self.side.items():
            found.setdefault(group_of(name), set()).add(side)
        return found
