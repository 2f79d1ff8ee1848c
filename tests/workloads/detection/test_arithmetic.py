"""Each part of the detector against `reference`."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

from tests.models.small_families import SMALL, shrink
from tests.workloads.detection import reference
from tests.workloads.detection.reference import random_boxes
from thorflow.layers.choice import choose_layers
from thorflow.models.faster_rcnn import boxes, host, losses
from thorflow.models.faster_rcnn.design import DetectorShape
from thorflow.models.faster_rcnn.network import FasterRcnn, initialize
from thorflow.models.faster_rcnn.roi_align import RoiAlign
from thorflow.models.faster_rcnn.to_onnx import detector_file
from thorflow.models.onnx.session import onnx_session
from thorflow.records.model import ModelSpec
from thorflow.settings import ModelSettings, Preprocessing

pytestmark = pytest.mark.usefixtures("mindspore_here")
DESIGN = DetectorShape(
    height=64, width=96, anchor_sizes=(12, 24, 48, 96), anchor_ratios=(0.5, 1, 2), channels=16,
    hidden=16, proposals=40, least_score=0.05, most_detections=30,
)  # fmt: skip
SEEDS = pytest.mark.parametrize("seed", range(3))


def close(actual, expected, tolerance=1e-4):
    actual = actual.asnumpy() if isinstance(actual, Tensor) else actual
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@SEEDS
def test_box_coding(seed):
    truths, anchors = random_boxes(np.random.default_rng(seed), 40, 96, 64).reshape(2, -1, 4)
    expected = np.array(list(map(reference.encode, truths, anchors)), np.float32)
    close(host.encode(truths, anchors), expected)
    close(boxes.encode(Tensor(truths), Tensor(anchors)), expected)
    close(boxes.decode(Tensor(expected), Tensor(anchors)), truths)


@SEEDS
def test_matching_and_sampling_of_anchors(seed):
    random, anchors = np.random.default_rng(seed), DESIGN.anchors()
    truths, none = random_boxes(random, 5 + 35 * seed, 96, 64), np.zeros((0, 4), np.float32)
    labels, matches = reference.anchor_labels(anchors, truths)
    np.testing.assert_array_equal(host.match_anchors(anchors, truths, none)[0], labels)
    indices, sampled, deltas = host.anchor_targets(anchors, truths, none, random)
    np.testing.assert_array_equal(sampled[sampled >= 0], labels[indices[sampled >= 0]])
    positives = indices[sampled == 1]
    assert len(set(positives)) == min(128, (labels == 1).sum())
    close(
        deltas[sampled == 1],
        list(map(reference.encode, truths[matches[positives]], anchors[positives])),
    )


def test_without_boxes_all_is_background_but_for_a_crowd():
    anchors, none = DESIGN.anchors(), np.zeros((0, 4), np.float32)
    assert not host.match_anchors(anchors, none, none)[0].any()
    labels = host.match_anchors(anchors, none, np.array([[0, 0, 48, 64]], np.float32))[0]
    inside = (anchors[:, :2] >= 0).all(1) & (anchors[:, 2:] <= (48, 64)).all(1)
    assert set(labels[inside]) == {-1} and set(labels[anchors[:, 0] > 48]) == {0}


@SEEDS
def test_matching_and_sampling_of_regions(seed):
    random = np.random.default_rng(seed)
    truths = random_boxes(random, 12, 96, 64).reshape(2, 6, 4)
    labels = np.array([[1, 2, -1, 2, 1, 0], [0] * 6], np.int32)
    proposals = np.concatenate(
        [truths + 0.5, truths + 1, random_boxes(random, 36, 96, 64).reshape(2, -1, 4)], 1
    )
    are_real = np.float32(np.arange(30) < [[28], [10]])
    luck = np.float32([random.permutation(36) + 1] * 2) / 37
    sampled = losses.sample_regions(*map(Tensor, (proposals, are_real, truths, labels, luck)), 16)
    regions, classes, matched = (each.asnumpy() for each in sampled)

    def label_of(box):
        overlaps = [reference.iou(box, truth) for truth in truths[0, :5]]
        return (labels[0, np.argmax(overlaps)] if max(overlaps) >= 0.5 else 0), np.argmax(overlaps)

    candidates = [
        (box, luck[0, at])
        for at, box in enumerate([*proposals[0], *truths[0]])
        if at < 28 or (at >= 30 and labels[0, at - 30] > 0)
    ]
    by_luck = [box for box, _ in sorted(candidates, key=lambda pair: -pair[1])]
    expected = (
        [b for b in by_luck if label_of(b)[0] > 0][:4] + [b for b in by_luck if label_of(b)[0] == 0]
    )[:16]
    close(regions[0, : len(expected)], expected)
    assert classes[0].tolist() == [label_of(box)[0] for box in expected] + [-1] * (
        16 - len(expected)
    )
    close(matched[0, :4], [truths[0, label_of(box)[1]] for box in expected[:4]])
    assert classes[1].tolist() == [0] * 10 + [-1] * 6


@SEEDS
def test_both_losses(seed):
    random = np.random.default_rng(seed)
    outputs, deltas = np.split(
        random.normal(0, [2] + [0.2] * 8, (50, 9)).astype(np.float32), [5], 1
    )
    labels = random.integers(-1, 2, 50, np.int32)
    ours = losses.anchor_losses(*(Tensor(each[None]) for each in (outputs, labels, deltas)))
    close([each.asnumpy() for each in ours], reference.anchor_losses(outputs, labels, deltas))
    given = outputs, deltas, random.integers(-1, 5, 50, np.int32), outputs[:, 1:]
    ours = losses.region_losses(*map(Tensor, given))
    close([each.asnumpy() for each in ours], reference.region_losses(*given))


@pytest.mark.parametrize("kernels", ["auto", "standard"])
def test_roi_align_and_its_gradient(kernels):
    random, design = (
        np.random.default_rng(0),
        DESIGN.model_copy(update={"height": 480, "width": 544}),
    )
    grids = design.grids()[:3]
    levels = [random.standard_normal((2, *grid, 16), np.float32) for grid in grids]
    regions = random_boxes(random, 12, 544, 480).reshape(2, 6, 4)
    regions[:, 0] = (0, 0, 544, 480), (100, 50, 400, 330)
    weights = random.standard_normal((2, 6, 7, 7, 16), np.float32)
    expected, gradients = np.zeros(weights.shape), [np.zeros(level.shape) for level in levels]
    for image, region in np.ndindex(2, 6):
        for row, column, level, y, x, share in reference.roi_align_terms(
            regions[image, region], grids
        ):
            expected[image, region, row, column] += share * levels[level][image, y, x]
            gradients[level][image, y, x] += share * weights[image, region, row, column]

    def as_table(parts):
        return np.concatenate([part.reshape(2, -1, 16) for part in parts], 1)

    align = RoiAlign(design, choose_layers(kernels, "float32"))

    def weighed(features, boxes, weights):
        pooled = align(features, boxes)
        return (pooled * weights).sum(), pooled

    given = Tensor(as_table(levels)), Tensor(regions), Tensor(weights.reshape(12, -1))
    (_, pooled), gradient = ms.jit(ms.value_and_grad(weighed, has_aux=True))(*given)
    close(pooled, expected.reshape(12, -1))
    close(gradient, as_table(gradients))


@SEEDS
def test_suppression_of_proposals(seed):
    anchors = DESIGN.anchors()
    outputs = np.random.default_rng(seed).normal(0, 0.3, (2, len(anchors), 5)).astype(np.float32)
    outputs[1, :, 1:] = (
        host.encode(np.tile(np.float32([20, 20, 60, 50]), (len(anchors), 1)), anchors)
        + outputs[1, :, 1:] / 5
    )
    proposals, are_real = (each.asnumpy() for each in boxes.Proposals(DESIGN)(Tensor(outputs)))
    for image in range(2):
        best = np.argsort(-outputs[image, :, 0])[: DESIGN.candidates()]
        decoded = boxes.decode(Tensor(outputs[image, best, 1:]), Tensor(anchors[best]))
        candidates = boxes.clip(decoded, Tensor([96.0, 64.0], ms.float32)).asnumpy()
        kept = reference.suppress(candidates, outputs[image, best, 0], 0.7)[:40]
        close(proposals[image, are_real[image] == 1], candidates[kept])
    assert are_real[0].all() and not are_real[1].all()


@SEEDS
def test_suppression_of_detections_goes_by_class(seed):
    random = np.random.default_rng(seed)
    found, scores = (
        random_boxes(random, 10 + 20 * seed, 96, 64),
        random.uniform(0, 0.3, (10 + 20 * seed, 3)),
    )
    rows = [
        (*found[index], scores[index, label], label)
        for label in range(3)
        for index in reference.suppress(found, scores[:, label], 0.5)
        if scores[index, label] >= 0.05
    ]
    expected = sorted(rows, key=lambda row: -row[4])[:30]
    ours = host.detections(np.hstack([found, scores]), DESIGN)
    close(ours[: len(expected)], expected)
    assert not ours[len(expected) :].any()


@pytest.mark.parametrize(
    ("name", "kernels"),
    [("resnet18", "auto"), ("resnet18", "standard"), *((name, "auto") for name in list(SMALL)[:2])],
)
def test_onnx_runtime_finds_the_same_boxes(monkeypatch, name, kernels):
    shrink(monkeypatch.setitem)
    network = FasterRcnn(name, DESIGN, 3, choose_layers(kernels, "float32")).set_train(False)
    initialize(network, seed=0)
    canvas = 5 * np.random.default_rng(0).standard_normal((1, 64, 96, 3), np.float32)
    ours = host.detections(ms.jit(network)(Tensor(canvas)).asnumpy()[0], DESIGN)
    weights = {parameter.name: parameter.asnumpy() for parameter in network.get_parameters()}
    model = ModelSpec(
        model=ModelSettings(name=name),
        classes=tuple("abc"),
        preprocessing=Preprocessing(),
        signature=DESIGN.model_dump(),
    )
    session = onnx_session(detector_file(model.with_weights("", ""), weights, {}), 1)
    theirs, _ = session.run(None, {"images": canvas.transpose(0, 3, 1, 2)})
    assert len(theirs) == 30
    close(theirs, ours, 1e-3)
