from types import SimpleNamespace

import numpy as np
import pytest

from thorflow.data.readers.annotations import Kind
from thorflow.data.samples import Objects, Samples
from thorflow.registry.gate.measure import Answers
from thorflow.registry.gate.seen_samples import SeenSamples
from thorflow.workloads.detection.measures import MAP, MAP50, AveragePrecision

BOX, FAR = (0, 0, 10, 10), (50, 50, 90, 90)


def samples_of(*images):
    """Each image is a list of label, corners and kind."""
    rows = np.array([row for image in images for row in image], np.float32)
    objects = Objects(np.array(list(map(len, images))), rows[:, 0].astype(np.int32), rows[:, 1:])
    ids = np.arange(len(images), dtype=np.uint64)
    return Samples(ids, np.zeros(len(ids), np.int32), ("cat", "dog"), ids.astype("f4"), objects)


def answers(samples, *found, classes=("cat", "dog")):
    return Answers(SimpleNamespace(classes=classes), samples, np.array(found, np.float32))


def test_average_precision_by_hand():
    samples = samples_of([(0, *BOX, 0)], [(0, *BOX, 0)])
    # Right, wrong, and right up to an IoU of 0.72. The model has the classes in another order.
    found = [(*BOX, 0.9, 1), (*FAR, 0.8, 1)], [(0, 0, 10, 7.2, 0.7, 1), (0,) * 6]
    given = answers(samples, *found, classes=("dog", "cat"))
    both, one = (51 + 50 * 2 / 3) / 101, 51 / 101
    assert AveragePrecision(MAP50).score(given).value == pytest.approx(both)
    assert AveragePrecision(MAP).per_class(given) == {"cat": pytest.approx((both + one) / 2)}


@pytest.mark.parametrize(
    ("kind", "others", "precision"),
    [
        (Kind.CROWD, [(50, 50, 60, 60), (70, 70, 80, 80)], 1),
        (Kind.DIFFICULT, [FAR, (51, 51, 90, 90)], 1),
        (Kind.DIFFICULT, [FAR, (70, 70, 80, 80)], 1 / 2),
    ],
)
def test_crowds_and_difficult_boxes_are_ignored_as_their_benchmarks_say(kind, others, precision):
    samples = samples_of([(0, *BOX, 0), (0, *FAR, kind)])
    found = [*((*box, 0.9, 0) for box in others), (*BOX, 0.5, 0)]
    assert AveragePrecision(MAP50).score(answers(samples, found)).value == pytest.approx(precision)


def test_the_interval_narrows_with_more_images_and_a_fixed_box_is_only_a_guess():
    def of(count):
        right = np.random.default_rng(0).random(count) < 0.7
        found = [[(*(BOX if hit else FAR), 0.5, 0)] for hit in right]
        return answers(samples_of(*[[(0, *BOX, 0)]] * count), *found)

    measure = AveragePrecision(MAP)
    few, many = measure.score(of(30)), measure.score(of(480))
    assert many.low < 0.7**2 < many.high and 2 * (many.high - many.low) < few.high - few.low
    assert measure.guessing(of(30)) == pytest.approx(1)


def test_objects_follow_their_samples_into_the_store():
    samples = samples_of([(0, *BOX, 0), (0, *FAR, 0), (1, *FAR, 0)], [], [(1, *BOX, 0)])
    assert samples.counts() == {"cat": 1, "dog": 2}
    assert samples.of_classes(["cat"]).tolist() == [True, True, False]
    assert samples.without_other_objects(["cat"]).objects.counts.tolist() == [2, 0, 0]
    seen_samples = SeenSamples(
        samples, samples[np.array([2, 0])], samples.ids[:0], np.zeros((2, 5, 6), "f4")
    )
    stored = SeenSamples.decode(seen_samples.encode(), samples.classes)
    assert stored.val.objects.labels.tolist() == [1, 0, 0, 1]
    assert stored.val.objects.rows[0].tolist() == [*BOX, 0] and stored.outputs.shape == (2, 5, 6)
