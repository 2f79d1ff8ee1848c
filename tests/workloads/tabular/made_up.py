"""A made-up table whose label follows from a category and a number, but for some noise."""

import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.data.targets.target import Watcher
from thorflow.settings import DataSettings
from thorflow.workloads.tabular.schema import columns_of
from thorflow.workloads.tabular.workload import Tabular

HEADER = ["age", "town", "spent", "bought"]


def people(count, seed=0, towns=("Lyon", "Oslo", "São Paulo", "?")):
    random = np.random.default_rng(seed)
    for _ in range(count):
        age, town, spent = (
            random.integers(18, 80),
            random.choice(towns),
            random.integers(0, 400) / 4,
        )
        likely = int(town == "Oslo") + int(age > 50) + random.normal(0, 0.3) > 0.9
        yield [
            str(age),
            str(town),
            "" if random.random() < 0.1 else str(spent),
            "yes" if likely else "no",
        ]


def as_text(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def prepared(folder, text, name="t.csv", target=None, **table):
    """Half of the rows are held out, so that both sides of a small table have both classes."""
    if text is not None:
        (folder / name).write_text(text)
    settings = DataSettings(table=table, target=target, validation_share=0.5)
    data = Tabular().prepare(str(folder / name), str(folder / "store"), settings, Watcher())
    dataset = PreparedDataset(str(folder / "store"), data.fingerprint)
    return data, columns_of(dataset)
