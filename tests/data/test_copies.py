import numpy as np
import pytest
from PIL import Image, ImageDraw

from benchmarks import altered
from tests.data.sides import Prepared, save
from tests.photos import made_up_photo, part_with_a_crack
from thorflow.data.copies import index, neighbours
from thorflow.data.copies.detail import is_same_photo
from thorflow.data.copies.fingerprints import MIRRORS, fingerprints_of, thumbnail
from thorflow.data.copies.links import stored_links
from thorflow.data.copies.search import find_copies
from thorflow.data.dataset import dataset_folder
from thorflow.data.groups import components
from thorflow.storage.folder import Folder


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def photos(numbers):
    return {f"{'ab'[n % 2]}/{n}.png": made_up_photo(n) for n in numbers}


@pytest.mark.parametrize("change", altered.CHANGES, ids=lambda change: change.__name__)
def test_a_changed_copy_joins_its_photo_and_no_other(source, store, change):
    random = np.random.default_rng(1)
    originals = photos(range(10))
    save(source, originals)
    save(source, {f"{n}.jpg": change(image, random) for n, image in originals.items()}, quality=90)
    group = Prepared(source, store).group
    assert len({group[name] for name in originals}) == 10
    found = sum(group[name] == group[f"{name}.jpg"] for name in originals)
    # What moves only a small part of a scene is taken for a defect.
    assert found >= (6 if change is altered.subject_moved else 10)


def test_parts_that_differ_only_by_a_crack_stay_apart(source, store):
    save(source, {f"{'ab'[n % 2]}/{n}.png": part_with_a_crack(n) for n in range(40)})
    prepared = Prepared(source, store)
    assert len(set(prepared.group.values())) == 40
    assert prepared.data.val_samples == 4


def test_written_digits_stay_apart(store):
    assert len(set(Prepared("builtin:digits", store).group.values())) == 1797


def plain(red, shape="red"):
    image = Image.new("RGB", (64, 48), (red, 120, 100))
    ImageDraw.Draw(image).rectangle((16, 12, 40, 32), shape)
    return image


def test_a_clip_s_frames_stay_together_though_the_ends_differ(source, store):
    frames = {
        f"{name}/clip{clip}/{n}.png": plain(90 + 20 * clip + n, name)
        for clip, name in enumerate(["red", "blue"] * 2)
        for n in range(5)
    }
    save(source, frames)
    prepared = Prepared(source, store)
    assert all(len(sides) == 1 for sides in prepared.sides_by(lambda n: n[:-6]).values())
    assert prepared.data.val_samples == 10


def test_two_large_batches_of_one_photo_are_one_group(source, store):
    random, photo = np.random.default_rng(0), made_up_photo(99)
    save(source, photos(range(6)))
    for kind, image in {"whole": photo, "cut": photo.crop((4, 3, 124, 94))}.items():
        noisy = (np.asarray(image) + random.integers(0, 2, (15, *image.size[::-1], 3))).astype("u1")
        save(source, {f"a/{kind}{n}.png": Image.fromarray(each) for n, each in enumerate(noisy)})
    assert len(set(Prepared(source, store).group.values())) == 7


def test_roboflow_s_names_join_what_its_augmentations_hide(source, store):
    images = {
        f"train/{'ab'[n % 2]}/img{n}_jpg.rf.{turn:032x}.jpg": made_up_photo(n).rotate(30 * turn)
        for n in range(6)
        for turn in range(3)
    }
    save(source, images)
    sides = Prepared(source, store).sides_by(lambda name: name.partition(".rf.")[0])
    assert sorted(map(tuple, sides.values())) == [("train",)] * 4 + [("val",)] * 2


def test_a_source_s_own_split_is_checked_and_left_as_it_is(source, store):
    save(source / "train", photos(range(8)))
    save(source / "val", photos(range(8, 12)))
    save(
        source / "val", {"b/x.jpg": made_up_photo(0).resize((100, 75)), "b/y.png": made_up_photo(1)}
    )
    data = Prepared(source, store).data
    assert (data.train_samples, data.val_samples, data.duplicates) == (8, 6, 2)
    assert "of 2 validation images" in data.warnings[0]
    assert "Labels differ within 1 group" in data.warnings[1]


def test_a_night_examines_only_what_is_new(source, store, monkeypatch):
    def counting(first, second, mirror):
        looks.append(mirror)
        return compare(first, second, mirror)

    looks, compare = [], index.is_same_photo
    monkeypatch.setattr(index, "is_same_photo", counting)
    save(source, photos(range(10)) | {f"{n}.jpg": i for n, i in photos(range(10)).items()})
    Prepared(source, store)
    assert len(looks) == 10
    (source / "a").rename(source / "renamed")
    save(source, {"b/again.webp": made_up_photo(1)})
    assert len(set(Prepared(source, store).group.values())) == 10
    assert len(looks) == 11


@pytest.mark.parametrize("lost", ["copies/images", "copies/links", "copies"])
def test_a_lost_index_is_made_again_from_the_stored_images(source, store, lost):
    save(source, photos(range(10)) | {f"{n}.jpg": i for n, i in photos(range(10)).items()})
    Prepared(source, store)
    (Folder(store) / lost).remove()
    save(source, photos([10]))
    assert len(set(Prepared(source, store).group.values())) == 11


def test_a_copy_of_a_photo_whose_shard_is_gone_is_still_known(source, store):
    save(source, photos(range(40)))
    first = Prepared(source, store)
    dataset_folder(Folder(store), first.data.fingerprint).remove()
    (Folder(store) / "shards").remove()
    Folder(str(source)).remove()
    save(source, {f"{name}.jpg": image for name, image in photos(range(40)).items()})
    assert Prepared(source, store).names("val") == [f"{name}.jpg" for name in first.names("val")]


def test_new_parts_are_no_copies_of_the_look_alikes_whose_shards_are_gone(source, store):
    for numbers in (range(20), range(20, 40)):
        (Folder(store) / "shards").remove()
        Folder(str(source)).remove()
        save(source, {f"{'ab'[n % 2]}/{n}.png": part_with_a_crack(n) for n in numbers})
        Prepared(source, store)
    assert len(stored_links(Folder(store))) == 0


@pytest.mark.parametrize("seed", range(5))
def test_images_of_any_shape_can_be_compared(seed):
    random = np.random.default_rng(seed)
    for _ in range(20):
        sizes = random.choice([1, 2, 5, 12, 33, 64, 70, 300, 1024], (2, 2)).tolist()
        photo = made_up_photo(seed)
        one, other = (np.asarray(photo.resize(size)) for size in sizes)
        moved = np.asarray(altered.subject_moved(photo, random).resize(sizes[0]))
        assert is_same_photo(one, one[::-1], MIRRORS.index((-1, 1)))
        assert {is_same_photo(one, other, 0), is_same_photo(one, moved, 0)} <= {True, False}


def test_the_index_for_many_images_finds_what_comparing_all_finds(monkeypatch):
    random = np.random.default_rng(0)
    originals = [made_up_photo(n, 32, 32) for n in range(3000)]
    images = originals + [altered.cropped(image, random) for image in originals[:300]]
    fingerprints = fingerprints_of([thumbnail(np.asarray(image)) for image in images])

    def found():
        pairs = find_copies(
            fingerprints,
            0,
            np.zeros((0, 2), int),
            lambda c: c["first"] % 3000 == c["second"] % 3000,
        )
        return len(images) - len(set(components(len(images), pairs)))

    exact = found()
    monkeypatch.setattr(neighbours, "_MOST_EXACT_PAIRS", 0)
    assert exact >= 294 and found() >= 0.98 * exact
