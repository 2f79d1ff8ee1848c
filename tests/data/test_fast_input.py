"""The turbo decoder, decoding processes, and files of a bounded size."""

import numpy as np
import psutil
import pytest
from PIL import ExifTags, Image
from sklearn.datasets import load_sample_image

from tests.support import encode
from thorflow.data.dataset import PreparedDataset
from thorflow.data.images import Encoded, decode_rgb
from thorflow.data.jpeg import resized_part
from thorflow.data.loader import training_batches
from thorflow.data.order import SampleOrder
from thorflow.data.prepare import prepare
from thorflow.errors import RankError
from thorflow.settings import DataSettings, SourceSettings

PHOTO = Image.fromarray(load_sample_image("flower.jpg"))


def encoded(data):
    return Encoded(data, *decode_rgb(data).shape[:2])


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_part_is_pillow_s_part(mode, options):
    image, random = (
        encoded(encode(PHOTO.convert(mode), "JPEG", **options)),
        np.random.default_rng(0),
    )
    whole = Image.fromarray(decode_rgb(image.data))
    for side in (40, 64, 130, 300, 427):
        left, top = (random.uniform(0, extent - side) for extent in PHOTO.size)
        box = left, top, left + side, top + side
        expected = np.asarray(whole.resize((64, 64), Image.Resampling.BILINEAR, box), float)
        assert np.abs(resized_part(image, box, 64) - expected).mean() < 6


def test_what_it_cannot_decode_rightly_is_left_to_pillow():
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 3
    files = encode(PHOTO, "JPEG", exif=turned), encode(PHOTO.convert("CMYK"), "JPEG"), encode(PHOTO)
    assert [resized_part(encoded(file), (0, 0, 99, 99), 32) for file in files] == [None] * 3


@pytest.fixture
def source(tmp_path):
    for number in range(10):
        folder = tmp_path / "photos" / ("val" if number < 2 else "train") / f"class{number % 2}"
        folder.mkdir(parents=True, exist_ok=True)
        photo = PHOTO.rotate(10 * number).resize((60, 40) if number == 9 else (300, 200))
        photo.save(folder / f"{number}.{'png' if number == 8 else 'jpg'}")
    return str(tmp_path / "photos")


def batches(source, store, first=0, **options):
    split = PreparedDataset(store, prepare(source, store).fingerprint).split("train")
    augmentation = {"random_resized_crop": True, "flip": True, "earlier_sizes": [48]}
    data = DataSettings(decoder="turbo", preprocessing={"size": 32}, augmentation=augmentation)
    return training_batches(split, SampleOrder(8, 4, 1), data, range(first, 6), 0, 1, **options)


def test_processes_change_no_pixel_and_resume_exactly(source, tmp_path):
    before = psutil.Process().children()
    in_threads = list(batches(source, f"{tmp_path}/store", as_bytes=True))
    resumed = list(batches(source, f"{tmp_path}/store", 2, as_bytes=True, processes=2))
    np.testing.assert_equal(resumed, in_threads[2:])
    assert [images.shape[1] for images, _ in resumed] == [48, 32, 32, 32]
    assert resumed[0][0].dtype == np.uint8
    assert psutil.Process().children() == before


def test_the_death_of_a_process_is_a_fault_to_retry(source, tmp_path):
    before, loading = (
        set(psutil.Process().children()),
        batches(source, f"{tmp_path}/store", processes=1),
    )
    next(loading)
    (worker,) = set(psutil.Process().children()) - before
    worker.kill()
    with pytest.raises(RankError, match="decodes images"):
        list(loading)


def test_bounded_files_are_another_dataset_with_the_same_validation(source, tmp_path):
    store = f"{tmp_path}/store"
    whole, bounded = (
        prepare(source, store),
        prepare(source, store, settings=SourceSettings(stored_side=100)),
    )
    assert whole.fingerprint != bounded.fingerprint
    assert whole.val_fingerprint == bounded.val_fingerprint

    def shapes(data, name):
        split = PreparedDataset(store, data.fingerprint).split(name)
        return {split.pixels(place).shape[:2] for place in range(len(split))}

    assert shapes(bounded, "train") == {(100, 150), (40, 60)}
    assert shapes(bounded, "val") == {(200, 300)}
    assert shapes(prepare(source, store), "train") == {(200, 300), (40, 60)}
