import pytest

from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.data.targets.boxes import BoxTarget
from thorflow.settings import SourceSettings
from thorflow.workloads.detection.dataset import objects_of


@pytest.fixture
def prepared(tmp_path):
    def run(source="source", **settings):
        return prepare(
            f"{tmp_path}/{source}",
            f"{tmp_path}/store",
            BoxTarget,
            settings=SourceSettings(**settings),
        )

    return run


@pytest.fixture
def rows(tmp_path):
    def of(data, split="train"):
        objects = objects_of(PreparedDataset(f"{tmp_path}/store", data.fingerprint), split)
        pairs = zip(objects.labels, objects.rows.tolist(), strict=True)
        return sorted((data.classes[label], *row) for label, row in pairs)

    return of
