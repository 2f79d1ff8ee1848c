"""A model's evaluation reads a source with the settings of its training."""

import pytest

from tests.data.layouts import EXPECTED, class_folders, contents
from tests.registry import nightly
from thorflow.data.prepare import prepare
from thorflow.data.targets.target import Watcher
from thorflow.registry.versions import resolve_model
from thorflow.settings import Settings, SourceSettings
from thorflow.tasks.evaluation_data import prepare_for_evaluation

READING = {"train_split": "fit", "val_split": "dev", "exclude": ["09.png"]}


@pytest.mark.parametrize(
    ("other", "expected"),
    [(None, 3), (class_folders(val="dev"), 3), (class_folders(), 4)],
    ids=["its own source", "one like it", "one that they do not fit"],
)
def test_it_reuses_them_where_they_fit(write, store, tmp_path, monkeypatch, other, expected):
    def with_reading(data, **others):
        return Settings(data=data | READING, **others)

    def prepare_so(source, store):
        return prepare(source, store, settings=SourceSettings(**READING))

    monkeypatch.setattr(nightly, "Settings", with_reading)
    monkeypatch.setattr(nightly, "prepare", prepare_so)
    source = write(class_folders(train="fit", val="dev"))
    nightly.night(store, source, "first")
    if other:
        source = write(other, str(tmp_path / "other"))
    data = prepare_for_evaluation(source, store, resolve_model("net@1", store).ref, Watcher())
    assert data.val_samples == expected
    assert set(contents(store, data)) <= set(EXPECTED[9:])
