import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import COLOURS, encode, write_colours
from thorflow.data import image_splits, sharding
from thorflow.data.dataset import PreparedDataset, discard_damaged_shards
from thorflow.data.images import read_image
from thorflow.data.prepare import prepare
from thorflow.data.targets.target import Watcher
from thorflow.errors import CorruptError, InputError
from thorflow.storage.folder import Folder


@pytest.fixture
def source(tmp_path):
    write_colours(tmp_path / "source", train=10, val=2)
    return tmp_path / "source"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def prepared(source, store, **options):
    return prepare(str(source), str(store), **options)


def labelled(store, preparation, name):
    dataset = PreparedDataset(str(store), preparation.fingerprint)
    return [dataset.classes[label] for label in dataset.split(name).labels]


@pytest.mark.parametrize("side", [64, 65], ids=["raw", "encoded"])
def test_every_image_comes_back_with_its_label(any_url, monkeypatch, side):
    monkeypatch.setattr(sharding, "SHARD_IMAGES", 4)
    images = write_colours(f"{any_url}/source", side=side, train=3, val=1)
    data = prepare(f"{any_url}/source", f"{any_url}/store")
    assert (data.train_samples, data.val_samples, data.skipped) == (9, 3, ())

    split = PreparedDataset(f"{any_url}/store", data.fingerprint).split("train")
    with ThreadPoolExecutor(4) as pool:
        pixels = list(pool.map(split.pixels, range(len(split))))
    paths = [path for path in images if path.startswith("train")]
    labels = labelled(f"{any_url}/store", data, "train")
    assert sorted(zip(labels, map(bytes, pixels), strict=True)) == sorted(
        (path.split("/")[1], bytes(images[path])) for path in paths
    )


def test_an_unchanged_source_is_not_read_but_a_changed_one_is(any_url, monkeypatch):
    source, store = f"{any_url}/source", f"{any_url}/store"
    write_colours(source, train=2, val=1)
    first = prepare(source, store)
    with monkeypatch.context() as patch:
        patch.delattr(sharding, "_check")
        assert prepare(source, store) == first

    Folder(source).write("train/red/000.png", encode(np.zeros((16, 16, 3), np.uint8)))
    second = prepare(source, store)
    assert second.fingerprint != first.fingerprint
    assert second.val_fingerprint == first.val_fingerprint


def test_the_fingerprint_follows_images_and_labels_but_not_place_or_junk(source, store, tmp_path):
    first = prepared(source, store)
    copy = tmp_path / "copy"
    shutil.copytree(source / "train", copy / "Train")
    shutil.copytree(source / "val", copy / "TEST")
    for junk in [".ipynb_checkpoints/0.png", "__MACOSX/0.png", "red/._0.png", "red/Thumbs.db"]:
        Folder(str(copy / "Train")).write(junk, b"junk")
    (copy / "Train/empty").mkdir()
    second = prepared(copy, store)
    assert (second.fingerprint, second.skipped) == (first.fingerprint, ())

    (copy / "Train/green/009.png").rename(copy / "Train/red/0.png")
    assert prepared(copy, store).fingerprint != first.fingerprint


@pytest.mark.parametrize(("archive", "inner"), [("zip", ""), ("zip", "source"), ("tar", "source")])
def test_a_chained_url_gives_the_same_dataset(source, store, tmp_path, archive, inner):
    root = tmp_path if inner else source
    file = shutil.make_archive(tmp_path / "images", archive, root, inner or None)
    data = prepared(f"{archive}://{inner}::{file}", store)
    assert data.fingerprint == prepared(source, store).fingerprint
    assert read_image(data.example_image).size == (16, 16)


def test_a_class_missing_from_validation_shifts_no_label(source, store):
    shutil.rmtree(source / "val/blue")
    assert labelled(store, prepared(source, store), "val") == ["green", "green", "red", "red"]


def test_links_and_deeper_folders_are_followed(source, store, tmp_path):
    (source / "train/red").rename(tmp_path / "elsewhere")
    (source / "train/red").mkdir()
    (source / "train/red/camera 1").symlink_to(tmp_path / "elsewhere")
    assert labelled(store, prepared(source, store), "train").count("red") == 10

    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="link to a folder that holds it"):
        prepared(source, store)


def test_a_few_unreadable_files_are_listed_and_many_stop_the_run(source, store):
    red = source / "train/red"
    (red / "cut.png").write_bytes((red / "000.png").read_bytes()[:100])
    (red / "empty.png").touch()
    (red / "gone.png").symlink_to("nowhere")
    (red / "notes.txt").write_text("Seen on Monday.")
    (source / "val/labels.csv").write_text("a,b")
    data = prepared(source, store)
    reasons = {file.path.removeprefix(f"{source}/"): file.reason for file in data.skipped}
    assert data.train_samples == 30
    assert len(reasons) == 5
    assert "truncated" in reasons["train/red/cut.png"]
    assert "empty" in reasons["train/red/empty.png"]
    assert "missing" in reasons["train/red/gone.png"]
    assert "not an image" in reasons["train/red/notes.txt"]
    assert "class folder" in reasons["val/labels.csv"]

    (red / "fourth.png").touch()
    with pytest.raises(InputError, match=r"4 of the 34 train images.*10%.*cut\.png"):
        prepared(source, store)


def flatten_validation(source):
    shutil.rmtree(source / "val")
    shutil.copytree(source / "train/red", source / "val")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda source: shutil.rmtree(source / "train"), "no train/ folder"),
        (lambda source: shutil.rmtree(source / "train/red"), "no usable training image: red"),
        (lambda source: [shutil.rmtree(f) for f in list(source.glob("*/*re*"))], "one training"),
        (flatten_validation, "no class folders"),
    ],
)
def test_a_wrong_layout_is_explained_before_anything_is_written(source, store, spoil, message):
    spoil(source)
    with pytest.raises(InputError, match=message):
        prepared(source, store)
    assert not store.exists()


def test_validation_can_stand_alone(source, store):
    whole = prepared(source, store)
    shutil.rmtree(source / "train")
    for folder in [source, source / "val"]:
        data = prepared(folder, store, validation_only=True)
        assert (data.val_fingerprint, data.train_samples) == (whole.val_fingerprint, 0)


def test_a_damaged_shard_is_caught_and_written_again(source, store):
    fingerprint = prepared(source, store).fingerprint
    shard = max((store / "shards").iterdir(), key=lambda file: file.stat().st_size)
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(CorruptError, match="differs from its checksum"):
        PreparedDataset(str(store), fingerprint).split("train").pixels(0)

    discard_damaged_shards(str(store), fingerprint)
    assert len(list((store / "shards").iterdir())) == 1
    assert prepared(source, store).fingerprint == fingerprint
    pixels = PreparedDataset(str(store), fingerprint).split("train").pixels(0)
    assert any((pixels == read_image(str(file))).all() for file in source.glob("train/*/*"))


def test_the_built_in_digits_are_split_evenly(store):
    data = prepared("builtin:digits", store)
    assert data.classes == tuple("0123456789")
    assert data.train_samples + data.val_samples == 1797
    assert not data.unused
    assert {labelled(store, data, "val").count(digit) for digit in data.classes} <= {34, 35, 36}
    assert read_image(data.example_image).size == (8, 8)


def test_only_new_and_changed_files_are_read_and_the_dataset_is_as_if_prepared_anew(
    source, store, tmp_path, caplog
):
    prepared(source, store)
    (source / "train/blue/003.png").unlink()
    (source / "train/red/000.png").write_bytes(encode(np.zeros((9, 9, 3), np.uint8)))
    shutil.copytree(source / "val/red", source / "train/crimson")
    with caplog.at_level("INFO", "thorflow"):
        data = prepared(source, store)
    assert "Read 3 new or changed files of 37" in caplog.text
    assert data == prepared(source, tmp_path / "anew")
    assert data.duplicates == 2
    ours, anew = (
        PreparedDataset(str(root), data.fingerprint).split("train")
        for root in (store, tmp_path / "anew")
    )
    assert list(ours.labels) == list(anew.labels)
    for position in range(len(anew)):
        np.testing.assert_array_equal(ours.pixels(position), anew.pixels(position))


def test_an_interrupted_preparation_goes_on_where_it_was(source, store, monkeypatch, caplog):
    def stop(done, total):
        if done >= 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(sharding, "SHARD_IMAGES", 5)
    with pytest.raises(KeyboardInterrupt):
        prepared(source, store, watcher=Watcher(stop))
    with caplog.at_level("INFO", "thorflow"):
        assert prepared(source, store).train_samples == 30
    assert "Read 16 new or changed files of 36" in caplog.text


def test_a_source_without_a_split_gives_a_share_of_each_class_and_no_image_changes_side(tmp_path):
    def sides(count):
        write_colours(tmp_path / "new", seed=count, all=count)
        for file in tmp_path.glob("new/all/*/*"):
            Folder(str(source)).create(f"{file.parent.name}/{file.name}", file.read_bytes())
        data = prepared(source, source / "store")
        dataset = PreparedDataset(str(source / "store"), data.fingerprint)
        assert dataset.splits["val"]["per_class"] == dict.fromkeys(COLOURS, max(1, count // 10))
        splits = map(dataset.split, ("train", "val"))
        return [{bytes(split.pixels(at)) for at in range(len(split))} for split in splits]

    source = tmp_path / "source"
    for before, after in itertools.pairwise(map(sides, (3, 20, 41))):
        assert before[0] < after[0] and before[1] < after[1]


def test_a_folder_that_was_away_while_it_was_read_is_taken_when_it_is_back(
    source, store, tmp_path, monkeypatch
):
    def pack_without_it(*arguments):
        folder.rename(tmp_path / "away")
        try:
            return sharding.pack(*arguments)
        finally:
            (tmp_path / "away").rename(folder)

    (folder := source / "train/red/camera").mkdir()
    (source / "train/red/000.png").rename(folder / "000.png")
    with monkeypatch.context() as patch:
        patch.setattr(image_splits, "pack", pack_without_it)
        assert prepared(source, store).train_samples == 29
    assert prepared(source, store).train_samples == 30
