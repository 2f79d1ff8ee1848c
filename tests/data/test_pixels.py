"""Deep and transparent images keep what they show."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support import encode
from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.data.transforms import evaluation_pixels, training_pixels
from thorflow.errors import InputError
from thorflow.settings import Augmentation, Preprocessing, SourceSettings
from thorflow.workloads.predicting.in_memory import picture_of

WHOLE = Preprocessing(size=16, crop_share=1)


def classes_of(images, ending):
    return {f"{'ab'[n % 2]}/{n}.{ending}": data for n, data in enumerate(images)}


def deep(low, high, dtype, shape, seed):
    values = np.random.default_rng(seed).uniform(low, high, shape).astype(dtype)
    values.flat[:2] = low, high
    return values


def as_file(values, ending):
    return cv2.imencode(f".{ending}", values[..., ::-1] if values.ndim == 3 else values)[
        1
    ].tobytes()


@pytest.mark.parametrize(
    ("low", "high", "dtype", "shape", "ending"),
    [
        (0, 4095, np.uint16, (16, 16), "tif"),
        (0, 4095, np.uint16, (16, 16, 3), "tif"),
        (0, 1023, np.uint16, (16, 16, 3), "png"),
        (7000, 7300, np.uint16, (16, 16), "png"),
        (-18, 45, np.float32, (16, 16), "tif"),
    ],
)
def test_one_range_serves_training_evaluation_and_prediction(
    write, store, low, high, dtype, shape, ending
):
    arrays = [deep(low, high, dtype, shape, seed) for seed in range(8)]
    arrays[1] = (low + (arrays[1] - low) / 4).astype(dtype)  # A cold one must stay dark.
    files = [as_file(values, ending) for values in arrays]
    source = write(classes_of(files, ending))
    dataset = PreparedDataset(store, prepare(source, store).fingerprint)
    inputs = dataset.preprocessing(WHOLE)
    black, white = inputs.value_range
    assert black <= low < high <= white and white - black < 1.15 * (high - low)

    for values, file in zip(arrays, files, strict=True):
        expected = np.broadcast_to(
            np.atleast_3d(255 * (values - black) / (white - black)), (16, 16, 3)
        )
        np.testing.assert_allclose(picture_of(file, inputs), expected, atol=0.51)
        np.testing.assert_array_equal(picture_of(values, inputs), picture_of(file, inputs))
    predicted = {picture_of(file, inputs).tobytes() for file in files}
    split = dataset.split("train")
    images = [split.image(n) for n in range(len(split))]
    trained = training_pixels(images, np.zeros((len(images), 32)), inputs, Augmentation())
    evaluated = [evaluation_pixels(image, inputs) for image in images]
    assert {each.tobytes() for each in (*trained, *evaluated)} <= predicted


def test_a_later_night_reads_only_new_files_and_a_model_keeps_its_own_range(write, store, caplog):
    caplog.set_level("INFO")
    files = [as_file(deep(0, 1000, np.uint16, (16, 16), seed), "png") for seed in range(8)]
    first = prepare(write(classes_of(files, "png")), store)
    earlier = PreparedDataset(store, first.fingerprint).preprocessing(WHOLE)
    hot = {f"a/hot{n}.png": as_file(deep(0, 4000, np.uint16, (16, 16), n), "png") for n in (8, 9)}
    dataset = PreparedDataset(store, prepare(write(hot), store).fingerprint)
    assert "Read 2 new or changed files of 10." in caplog.messages
    assert (earlier.value_range, dataset.record.value_range) == ((0, 1024), (0, 4096))
    assert evaluation_pixels(dataset.split("val").image(0), earlier).max() > 240


def test_images_that_fill_their_range_are_mapped_as_ever(write, store):
    files = [as_file(deep(0, 60_000, np.uint16, (16, 16), seed), "png") for seed in range(8)]
    data = prepare(write(classes_of(files, "png")), store)
    assert PreparedDataset(store, data.fingerprint).preprocessing(WHOLE) == WHOLE


@pytest.mark.parametrize(("inks", "background"), [((255,), 0), ((0,), 255), ((0, 255), 128)])
def test_strokes_show_against_what_is_transparent(write, store, inks, background):
    def drawing(seed):
        pixels = np.full((80, 80, 4), inks[seed % len(inks)], np.uint8)
        pixels[..., 3] = 255 * (np.random.default_rng(seed).random((80, 80)) < 0.2)
        return encode(pixels)

    source = write(classes_of(map(drawing, range(8)), "png"))
    data = prepare(source, store, settings=SourceSettings(stored_side=65))
    dataset = PreparedDataset(store, data.fingerprint)
    assert dataset.preprocessing(WHOLE).background == background
    assert np.median(dataset.split("train").pixels(0)) == background
    assert np.ptp(dataset.split("train").pixels(0)) >= 127


def test_a_blank_dataset_is_refused(write, store):
    blank = [encode(np.full((8 + n, 8, 3), 255, np.uint8)) for n in range(8)]
    with pytest.raises(InputError, match=r"All 8 images .* are blank"):
        prepare(write(classes_of(blank, "png")), store)


def noise(seed, side=16):
    return np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)


def test_pages_beyond_the_first_are_counted(write, store):
    def pages(seed):
        first, *more = (Image.fromarray(noise([seed, n])) for n in range(1 + 2 * (seed < 3)))
        first.save(file := io.BytesIO(), "TIFF", save_all=True, append_images=more)
        return file.getvalue()

    (warning,) = prepare(write(classes_of(map(pages, range(8)), "tif")), store).warnings
    assert "first page" in warning and "3 images" in warning


def test_a_half_written_jpeg_is_skipped_and_a_padded_whole_one_is_not(write, store):
    files = [encode(noise(seed, 64), "JPEG") for seed in range(24)]
    files[0] = files[0][:1500].ljust(8 * len(files[0]), b"\0")
    files[1] = files[1][:-20]
    files[2] += bytes(500)
    files[3] += b"a phone's trailer" + bytes(500)
    skipped = prepare(write(classes_of(files, "jpg")), store).skipped
    assert [each.path[-5:] for each in skipped] == ["0.jpg", "1.jpg"]
    assert "half written" in skipped[0].reason
