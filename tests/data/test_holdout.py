import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.sides import Prepared, save
from tests.photos import made_up_photo
from tests.support import encode
from thorflow.data.groups import group_ids, linked_to, name_id
from thorflow.data.holdout.choice import hold_out
from thorflow.data.holdout.dealing import NEW, TRAIN, VAL, deal
from thorflow.data.ledger import Ledger
from thorflow.data.prepare import prepare
from thorflow.data.samples import Samples
from thorflow.errors import InputError
from thorflow.settings import SourceSettings
from thorflow.storage.folder import Folder


@pytest.fixture
def source(tmp_path):
    save(tmp_path / "source", {f"{'ab'[n % 2]}/{n}.png": made_up_photo(n) for n in range(40)})
    return tmp_path / "source"


def random_samples(random, count):
    ids = random.integers(1, 2**63, count).astype(np.uint64)
    groups = ids[random.integers(0, count, count) // random.integers(1, 6)] + np.uint64(1)
    return Samples(
        ids, random.choice(3, count, p=[0.7, 0.25, 0.05]), tuple("abc"), group_ids=groups
    )


@pytest.mark.parametrize("seed", range(40))
def test_a_deal_splits_no_group_trains_every_class_and_then_stays(seed):
    random = np.random.default_rng(seed)
    samples = random_samples(random, int(random.integers(2, 400)))
    is_val = deal(samples, np.full(len(samples), NEW), 0.2, seed).is_val
    assert not np.isin(samples.groups[is_val], samples.groups[~is_val]).any()
    assert set(samples.labels[~is_val]) == set(samples.labels)
    if len(samples) > 150:
        assert 0.15 < is_val.mean() < 0.25
    shuffled = random.permutation(len(samples))
    again = deal(samples[shuffled], np.full(len(samples), NEW), 0.2, seed).is_val
    np.testing.assert_array_equal(again, is_val[shuffled])
    np.testing.assert_array_equal(deal(samples, np.where(is_val, VAL, TRAIN), 0.2, seed)[0], is_val)


@pytest.mark.parametrize("seed", range(10))
def test_groups_are_what_links_and_names_connect(seed):
    random = np.random.default_rng(seed)
    ids = np.arange(1, 41, dtype=np.uint64)
    links = random.integers(1, 51, (15, 2)).astype(np.uint64)
    names = (random.integers(100, 120, 40) * (random.random(40) < 0.3)).astype(np.uint64)

    def reached(start, pairs):
        found = {start}
        while more := {n for pair in pairs if found & set(pair) for n in pair} - found:
            found |= more
        return found

    pairs = links.tolist() + [[n, name] for n, name in enumerate(names.tolist(), 1) if name]
    groups = group_ids(ids, links, names)
    for n in range(1, 41):
        assert set(ids[groups == groups[n - 1]].tolist()) == reached(n, pairs) & set(range(41))
        assert set(linked_to(ids[n - 1 : n], links).tolist()) == reached(n, links.tolist()) - {n}


def test_a_name_outlasts_a_spreadsheet():
    same = ["1234000", "01234000", "1,234,000", "1.234.000", "1 234 000", "1234000.0", " 1234000"]
    assert len(set(map(name_id, same))) == 1
    assert len(set(map(name_id, ["1234", "12.34", "1234000", "a1234", "0", ""]))) == 6


def test_runs_at_once_agree_on_every_side(store):
    samples = random_samples(np.random.default_rng(0), 600)
    parts = [np.arange(start, start + 450) for start in (0, 50, 100, 150)]

    def held(part):
        return hold_out(samples[part], Folder(store), SourceSettings(), Ledger(), "row", None)

    with ThreadPoolExecutor(4) as pool:
        dealt = list(zip(parts, pool.map(held, parts), strict=True))
    val, train = ({*np.concatenate([p[v == side] for p, v in dealt])} for side in (True, False))
    assert val and not val & train


def test_sides_outlast_new_names_places_labels_and_neighbours(source, store, tmp_path):
    first = Prepared(source, store)
    for file in list(source.glob("*/*")):
        file.rename(file.with_name(f"shop-{file.name}"))
    for file in sorted(source.glob("a/*"))[:6]:
        file.rename(source / "b" / file.name)
    save(source, {f"{'ab'[n % 2]}/{n}.png": made_up_photo(n) for n in range(40, 60)})
    later = Prepared(source.rename(tmp_path / "moved"), store)
    assert first.ids("val") < later.ids("val") and first.ids("train") < later.ids("train")


def test_sides_outlast_a_source_that_is_resized_as_a_whole(source, store):
    first = Prepared(source, store)
    shutil.rmtree(source)
    save(source, {f"{'ab'[n % 2]}/{n}.png": made_up_photo(n).resize((96, 72)) for n in range(40)})
    assert Prepared(source, store).names("val") == first.names("val")


def test_another_seed_or_share_gives_another_split(source, store):
    first = Prepared(source, store)
    assert Prepared(source, store, split_seed=1).names("val") != first.names("val")
    assert Prepared(source, store, validation_share=0.15).data.val_samples == 6
    save(source, {"a/new.png": made_up_photo(100)})
    assert Prepared(source, store).names("val") == first.names("val")


def test_photos_that_are_uploaded_again_join_their_twins(source, store):
    first = Prepared(source, store)
    save(source, {f"a/again{n}.jpg": made_up_photo(n).resize((100, 75)) for n in range(0, 40, 2)})
    later = Prepared(source, store)
    assert all(later.side[f"a/again{n}.jpg"] == first.side[f"a/{n}.png"] for n in range(0, 40, 2))
    assert later.data.duplicates == 0


def test_training_wins_when_a_new_photo_links_both_sides(tmp_path, store):
    source, scene = tmp_path / "clips", made_up_photo(500, 200, 96)
    save(source, {f"{'ab'[n % 2]}/{n}.png": made_up_photo(n) for n in range(40)})
    frames = {f"a/pan{n}.png": scene.crop((4 * n, 0, 4 * n + 128, 96)) for n in range(13)}
    ends = ["a/pan0.png", "a/pan12.png"]
    save(source, {name: frames[name] for name in ends})
    for seed in range(50):
        if {Prepared(source, store, split_seed=seed).side[end] for end in ends} == {"train", "val"}:
            break
    save(source, frames)
    later = Prepared(source, store, split_seed=seed)
    assert {later.side[name] for name in frames} == {"train"}
    assert "It moves 1 image to training" in later.said


def test_validation_is_filled_again_when_its_images_are_deleted(source, store):
    for name in Prepared(source, store).names("val"):
        (source / name).unlink()
    later = Prepared(source, store)
    assert "It moves 4 images to validation" in later.said
    save(source, {"a/new.png": made_up_photo(100)})
    assert Prepared(source, store).names("val") == later.names("val")


def test_a_source_of_one_photo_for_each_class_is_refused(tmp_path, store):
    copies = {
        f"{'ab'[n % 2]}/{n}.png": made_up_photo(n % 2).resize((128 - n, 96)) for n in range(8)
    }
    save(tmp_path / "copies", copies)
    with pytest.raises(InputError, match="two that are not copies"):
        Prepared(tmp_path / "copies", store)


def test_held_out_images_keep_their_size_in_shards_of_their_own(source, store):
    data = prepare(str(source), store, settings=SourceSettings(stored_side=72))
    dataset = Prepared(source, store, lambda *_, **__: data).dataset
    assert [dataset.split(name).pixels(0).shape[0] for name in ("train", "val")] == [72, 96]
    train, val = dataset.record.splits.values()
    assert set(train.shards).isdisjoint(val.shards)


def patients(tmp_path, form):
    """20 patients with 3 photos each, of both classes. Returns the setting."""
    rows = [(f"p{n // 3}_{n}.png", "ab"[n % 2], f"P{n // 3}", made_up_photo(n)) for n in range(60)]
    source = tmp_path / "patients"
    if form == "path":
        save(source, {f"{label}/{name}": image for name, label, _, image in rows})
        return r"/(p\d+)_"
    if form == "parquet":
        source.mkdir()
        columns = [[encode(row[3]) for row in rows], *zip(*(row[1:3] for row in rows), strict=True)]
        pq.write_table(pa.table(columns, ["image", "label", "Patient (id)"]), source / "a.parquet")
    else:
        folders = {"a": "a/", "b": "b/"} if "class folders" in form else {"a": "", "b": ""}
        save(source, {folders[label] + name: image for name, label, _, image in rows})
        lines = [f"{folders[c]}{n};{who if c == 'a' else who.lower()};{c}" for n, c, who, _ in rows]
        header = f"file;Patient (id);{'label' if 'metadata' in form else 'state'}"
        (source / form.split()[0]).write_text("\n".join([header, *lines]))
    return "patient (ID)"


@pytest.mark.parametrize(
    "form", ["path", "labels.csv", "scans.csv", "metadata.csv in class folders", "parquet"]
)
def test_group_by_keeps_a_patient_on_one_side(tmp_path, store, form):
    prepared = Prepared(tmp_path / "patients", store, group_by=patients(tmp_path, form))
    sides = prepared.sides_by(lambda name: int(re.findall(r"\d+", name)[-1]) // 3)
    assert sorted(map(tuple, sides.values())) == [("train",)] * 18 + [("val",)] * 2
    assert "form 20 groups" in prepared.said


def test_a_patient_s_new_photos_go_where_the_deleted_ones_were(tmp_path, store):
    def patient(name):
        return name[2:].partition("_")[0]

    source, setting = tmp_path / "patients", patients(tmp_path, "path")
    before = Prepared(source, store, group_by=setting).sides_by(patient)
    shutil.rmtree(source)
    save(source, {f"{'ab'[n % 2]}/p{n // 2}_{n}.png": made_up_photo(100 + n) for n in range(40)})
    assert Prepared(source, store, group_by=setting).sides_by(patient) == before


@pytest.mark.parametrize("setting", ["patient", r"clip(\d+)", r"p\d+", "(unclosed"])
def test_a_group_by_that_names_nothing_is_refused_before_any_image_is_read(source, store, setting):
    with pytest.raises(InputError, match=r"data\.group_by is .* paths such as a/0\.png"):
        Prepared(source, store, group_by=setting)
    assert not Folder(store).children()


def test_images_that_group_by_does_not_name_are_counted(source, store):
    assert "no group to 20 images, such as b/" in Prepared(source, store, group_by=r"^a/(\d)").said
