"""Datasets as people bring them give the right images, or are refused with what to set."""

import pytest

from tests.data.exports import (
    COMPETITIONS,
    HUGGING_FACE,
    PADDLECLAS,
    ROBOFLOW,
    TRAINING,
    UNLABELLED,
    WITH_SPLITS,
    both,
    flat_splits,
    one_hot,
    parquet,
    per_split,
    under,
)
from tests.data.layouts import CLASSES, EXPECTED, ROWS, class_folders, contents, flat, lines, of
from tests.photos import made_up_photo
from tests.s3 import new_bucket
from tests.support import encode
from thorflow.data.prepare import prepare
from thorflow.data.readers import parquet as parquet_reader
from thorflow.errors import InputError
from thorflow.settings import SourceSettings
from thorflow.storage.folder import Folder

ONE_SET = class_folders(train=".", val=".")


@pytest.mark.parametrize("layout", WITH_SPLITS)
def test_each_gives_the_same_images_labels_and_splits(write, store, layout):
    source = write(WITH_SPLITS[layout])
    data = prepare(source, store)
    assert contents(store, data) == EXPECTED
    assert (data.skipped, data.warnings) == ((), ())
    assert contents(store, prepare(source, store, validation_only=True)) == EXPECTED[9:]
    assert prepare(source, store) == data


@pytest.mark.parametrize("layout", ["Parquet", "Roboflow, packed", "PaddleClas"])
def test_the_same_from_s3(write, store, layout, s3_port):
    source = write(WITH_SPLITS[layout], f"{new_bucket()}/source")
    assert contents(store, prepare(source, store)) == EXPECTED


def test_the_same_through_a_chained_url(write, store):
    data = prepare(f"zip://::{write(WITH_SPLITS['Roboflow, packed'])}", store)
    assert contents(store, data) == EXPECTED
    assert "Validation images come from valid/." in data.decisions


@pytest.mark.parametrize("layout", COMPETITIONS)
def test_a_test_split_without_labels_is_said_to_be_unused(write, store, layout):
    data = prepare(write(COMPETITIONS[layout]), store)
    assert sorted(row[1:] for row in contents(store, data)) == [row[1:] for row in EXPECTED[:9]]
    assert (data.val_samples, data.skipped) == (3, ())
    assert any("test" in f"{entry.path.rpartition('/')[2]} {entry.reason}" for entry in data.unused)


def test_only_a_new_parquet_file_s_images_are_read(write, store, monkeypatch):
    source = write(HUGGING_FACE | {"data/train-00000-of-00002.parquet": parquet(of("train")[:4])})
    assert prepare(source, store).classes == tuple(CLASSES)
    Folder(source).write("data/train-more.parquet", parquet(of("train")[4:5]))
    copied, copy = [], parquet_reader._Images._copy

    def noted(self, group, url):
        copied.append(url.rpartition("/")[2][:10])
        return copy(self, group, url)

    monkeypatch.setattr(parquet_reader._Images, "_copy", noted)
    assert contents(store, prepare(source, store)) == EXPECTED
    assert copied == ["train-more", "validation"]  # The latter for the example image.


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            flat() | {"a.csv": "file,label\n" + both("{name},{word}") + "00.png,n01\n"},
            "images/00.png is n03 in a.csv, line 2 and n01 in a.csv, line 15",
        ),
        (
            flat("") | {"labels.txt": both("{name} {word}") + "00.png n01\n"},
            "n03 on line 1 and n01 on line 14",
        ),
        (
            ROBOFLOW | {"train/_classes.csv": one_hot("train").replace("1, 0, 0", "1, 1, 0", 1)},
            "line 2: the image has the labels n03, n01",
        ),
        (
            flat() | {"a.jsonl": both('{{"file": "{name}", "labels": ["a", "b"]}}')},
            "line 1: the image has the labels",
        ),
        (
            flat() | {"a.csv": "file,label\n" + both("{name},{word}") + '00.png,"n\n1"\n'},
            "line 15: the label .* holds a line break",
        ),
        (
            WITH_SPLITS["labels from one"] | {"val.csv": "path,label\nimages/09.png,0\n"},
            "line 2: the label is 0, but .* names classes 1 to 3",
        ),
        (class_folders() | under("train_extra/n01", UNLABELLED), "train_extra would not be used"),
        (class_folders(val="dev"), "dev would not be used, but it looks like a split.*val_split"),
        (ONE_SET | under("test", UNLABELLED), "test looks like a split, but would become a class"),
        (ONE_SET | class_folders("./", "more_train", "more_train"), "more_train"),
        (ONE_SET | {"val.txt": lines("{bare}")}, "val.txt would not be used.*a split"),
        (ONE_SET | {"meta/split.json": "{}"}, "split.json would not be used.*a split"),
        (
            class_folders() | {"labels.csv": "path,label\n" + both("{split}/{word}/{name},{bare}")},
            "labels.csv would not be used.*list of labels.*data.labels_file",
        ),
        (class_folders("v1/") | class_folders("v2/"), "the classes may be v1/, v2/"),
        (class_folders("data/") | under("docs", UNLABELLED), "data/ has splits inside it"),
        (PADDLECLAS | {"train2.txt": PADDLECLAS["train_list.txt"]}, "several train lists"),
        (
            flat("photos/") | per_split("{split}.csv", "{bare},7,{word}", "code,age,kind\n"),
            "Set data.label_column to one of: code, age, kind",
        ),
        (
            flat_splits() | {"labels.csv": "id,kind\n" + lines("{bare},{word}", "train")},
            "labels.csv",
        ),
        (PADDLECLAS | {"train_list.txt": ""}, "train_list.txt would not be used"),
        (WITH_SPLITS["metadata.csv"] | {"test/metadata.csv": ""}, "names none of the images"),
        (WITH_SPLITS["metadata.jsonl"] | {"train/metadata.jsonl": ""}, "names none of the images"),
        (HUGGING_FACE | {"data/train-00001-of-00002.parquet": b"PAR1"}, "parquet is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_can_t_be_told_is_refused_before_anything_is_written(write, store, files, message):
    with pytest.raises(InputError, match=message):
        prepare(write(files), store)
    assert not Folder(store).files()


def test_namesakes_that_are_no_masks_get_a_warning_whose_advice_works(write, store):
    photos = {path[:-3] + "jpg": data for path, data in class_folders().items()}
    source = write(photos | dict.fromkeys(class_folders(), ROWS[0][3]))
    warning = prepare(source, store).warnings[0]
    assert warning.startswith("13 pairs") and "data.exclude" in warning
    data = prepare(source, store, settings=SourceSettings(exclude=["*.png"]))
    assert (contents(store, data), data.warnings) == (EXPECTED, ())
    assert data.unused[0].reason.startswith("13 images")


def test_sidecars_and_a_bad_file_do_not_disturb_the_hold_out(write, store, tmp_path):
    images = {f"{'ab'[n % 2]}/{n}.png": encode(made_up_photo(n, 32, 32)) for n in range(40)}
    alone = prepare(write(images, str(tmp_path / "alone")), store)
    source = write(images | {name.replace("png", "json"): "{}" for name in images})
    data = prepare(source, store)
    assert (data.fingerprint, data.val_samples, data.skipped) == (alone.fingerprint, 4, ())
    Folder(source).write(data.example_image.removeprefix(f"{source}/"), b"cut")
    assert prepare(source, store).val_samples == 3


def test_it_says_the_same_when_the_source_is_unchanged(write, store, caplog):
    source = write(TRAINING | under("test", UNLABELLED))
    for _ in range(2):
        caplog.clear()
        with caplog.at_level("INFO", "thorflow"):
            prepare(source, store)
        assert "Training images come from train/." in caplog.text
        assert f"Not used: {source}/test: it has no labels." in caplog.text
