import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from thorflow.data.images import Encoded, decode_rgb
from thorflow.data.loader import prefetch
from thorflow.data.order import DRAWS, SampleOrder
from thorflow.data.transforms import evaluation_batch, normalized, training_pixels
from thorflow.data.trivial_augment import CHANGES, trivial_augment
from thorflow.settings import Augmentation, Preprocessing

PLAIN = Preprocessing(size=8, crop_share=1, mean=(0, 0, 0), std=(1 / 255,) * 3)


def training_batch(images, draws, settings, augmentation):
    return normalized(training_pixels(images, draws, settings, augmentation), settings)


@given(st.integers(12, 100), st.integers(0, 50), st.sampled_from([2, 3, 4, 12]))
def test_a_batch_and_its_augmentation_do_not_depend_on_the_ranks(samples, step, ranks):
    order = SampleOrder(samples, 12, seed=1)
    parts = zip(*(order.take(step, rank, ranks) for rank in range(ranks)), strict=True)
    np.testing.assert_equal(tuple(map(np.concatenate, parts)), order.take(step))


def test_an_epoch_repeats_no_sample_and_the_next_is_shuffled_anew():
    order = SampleOrder(103, 10, seed=1)
    first, second = ([order.take(10 * epoch + i) for i in range(10)] for epoch in (0, 1))
    assert len({index for indices, _ in first for index in indices}) == 100
    assert len({draw for _, draws in first + second for draw in draws.ravel()}) == 200 * DRAWS
    assert set(first[0][0]) != set(second[0][0])


def test_evaluation_takes_the_centre_and_normalises_each_channel():
    image = np.zeros((40, 90, 3), np.uint8)
    image[4:36, 29:61] = (255, 102, 0)
    settings = Preprocessing(size=8, crop_share=0.5, mean=(0.5, 0.2, 0.1), std=(0.5, 0.1, 0.2))
    expected = np.broadcast_to([1, 2, -0.5], (1, 8, 8, 3))
    np.testing.assert_allclose(evaluation_batch([image], settings), expected, atol=1e-5)


def test_flip_and_shift():
    image = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    draws = np.full((3, DRAWS), 0.5)
    draws[1, 0], draws[2, 1:3] = 0.1, (0.999, 0)
    same, mirrored, moved = training_batch(
        [image] * 3, draws, PLAIN, Augmentation(shift=2, flip=True)
    ).round()
    np.testing.assert_equal(same, image)
    np.testing.assert_equal(mirrored, image[:, ::-1])
    np.testing.assert_equal(moved[:-2, 2:], image[2:, :-2])


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 99))
def test_a_random_crop_stays_inside_any_image(height, width, seed):
    image, draws = np.full((height, width, 3), 77, np.uint8), np.random.default_rng(seed)
    batch = training_batch(
        [image], draws.random((1, DRAWS)), PLAIN, Augmentation(random_resized_crop=True)
    )
    np.testing.assert_allclose(batch, np.full((1, 8, 8, 3), 77), atol=1e-3)


def test_batches_come_in_order_and_so_does_an_error():
    values = prefetch(lambda key: 60 // (20 - key), range(10**9))
    assert [next(values) for _ in range(20)] == [60 // (20 - key) for key in range(20)]
    with pytest.raises(ZeroDivisionError):
        next(values)


@given(st.integers(0, 99))
def test_colour_jitter_is_pillow_s_three_enhancements(seed):
    random = np.random.default_rng(seed)
    image, draws = random.integers(70, 130, (8, 8, 3), np.uint8), random.random((1, DRAWS))
    expected = Image.fromarray(image)
    enhancers = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
    for enhancer, draw in zip(enhancers, draws[0, 25:28], strict=True):
        expected = enhancer(expected).enhance(0.6 + 0.8 * draw)
    (jittered,) = training_batch([image], draws, PLAIN, Augmentation(color_jitter=0.4))
    np.testing.assert_allclose(jittered, np.asarray(expected), atol=4)


@given(st.integers(0, 99), st.sampled_from([1, 6]))
def test_a_coarsely_decoded_jpeg_gives_the_same_crop(seed, orientation):
    rows, columns = np.mgrid[:203, :251]
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(np.uint8(np.dstack([rows, columns, rows]))).save(file, "JPEG", exif=exif)
    whole = decode_rgb(file.getvalue())
    draws = np.random.default_rng(seed).random((1, DRAWS)).repeat(2, 0)
    images = [whole, Encoded(file.getvalue(), *whole.shape[:2])]
    exact, coarse = training_batch(images, draws, PLAIN, Augmentation(random_resized_crop=True))
    np.testing.assert_allclose(coarse, exact, atol=8)


def test_squashing_keeps_what_a_central_crop_cuts_off():
    image = np.zeros((16, 64, 3), np.uint8)
    image[:, :8] = 255
    squashed = PLAIN.model_copy(update={"fit": "squash"})
    expected = Image.fromarray(image).resize((8, 8), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(evaluation_batch([image], squashed)[0], expected, atol=1e-3)
    assert evaluation_batch([image], PLAIN).max() == 0


@given(st.integers(0, 99))
def test_a_mild_crop_of_a_squashed_image_keeps_most_of_each_side(seed):
    rows, columns = np.mgrid[:50, :250]
    image = np.uint8(np.dstack([5 * rows, columns, columns]))
    draws = np.random.default_rng(seed).random((1, DRAWS))
    squashed = PLAIN.model_copy(update={"fit": "squash", "size": 50})
    mild = Augmentation(random_resized_crop=True, least_area=0.8)
    (crop,) = training_batch([image], draws, squashed, mild)
    assert np.ptp(crop[..., 0]) * np.ptp(crop[..., 1]) > 0.75 * 245 * 249


def test_flips_and_quarter_turns_give_the_square_s_eight_symmetries():
    image = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    draws = np.random.default_rng(0).random((64, DRAWS))

    def seen(**augmentation):
        batch = training_batch([image] * 64, draws, PLAIN, Augmentation(**augmentation))
        return {np.uint8(each.round()).tobytes() for each in batch}

    assert seen(vertical_flip=True) == {image.tobytes(), image[::-1].tobytes()}
    turned = {np.rot90(side, k).tobytes() for side in (image, image[::-1]) for k in range(4)}
    assert seen(flip=True, quarter_turns=True) == turned


def test_a_rotation_goes_up_to_its_degrees_either_way():
    image = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    draws = np.array([[0.0] * DRAWS, [0.5] * DRAWS, [0.75] * DRAWS])
    batch = training_batch([image] * 3, draws, PLAIN, Augmentation(rotation=180)).round()
    np.testing.assert_equal(batch, [np.rot90(image, 2), image, np.rot90(image)])


def test_trivial_augment_draws_every_change_and_is_mild_at_strength_zero():
    image = Image.fromarray(np.random.default_rng(0).integers(40, 200, (16, 16, 3), np.uint8))
    count = len(CHANGES)
    strong = {trivial_augment(image, (index + 0.9) / count).tobytes() for index in range(count)}
    assert len(strong) == count == 14
    for name, change in CHANGES.items():
        assert (change(image, 0).tobytes() == image.tobytes()) == (
            name not in ("autocontrast", "equalize")
        )
