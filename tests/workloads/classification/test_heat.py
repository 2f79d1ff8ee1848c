import numpy as np
import pytest
from PIL import Image

from thorflow.models.onnx.builder import INPUT, OUTPUT, GraphBuilder
from thorflow.records.model import ImageInput
from thorflow.workloads.classification.heat import HeatMaps, NoHeatMap, with_heat

HEAD = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def network(pools):
    builder = GraphBuilder()
    features = builder.add("Relu", INPUT)
    reduced = builder.add("ReduceMean" if pools else "ReduceMax", features, axes=[2, 3], keepdims=0)
    logits = builder.add("Gemm", reduced, "head", transB=1)
    return builder.graph(["batch", 3, 6, 6], {OUTPUT: (logits, ["batch", 4])})


def test_a_place_s_heat_is_what_the_lead_loses_without_it():
    image = np.random.default_rng(1).random((6, 6, 3), np.float32)

    def lead(pixels):
        logits = HEAD @ pixels.mean((0, 1))
        return logits[2] - logits.mean()

    losses = np.zeros((6, 6))
    for place in np.ndindex(6, 6):
        covered = image.copy()
        covered[place] = 0
        losses[place] = lead(image) - lead(covered)
    expected = (losses - np.median(losses)).clip(0)
    heat = HeatMaps(network(pools=True), {"head": HEAD}, 6).of(image, 2, are_rivals=True)
    np.testing.assert_allclose(heat, expected / expected.max(), atol=1e-4)


def test_another_kind_of_network_has_none():
    with pytest.raises(NoHeatMap):
        HeatMaps(network(pools=False), {"head": HEAD}, 6)


def test_it_covers_only_what_the_network_sees():
    inputs = ImageInput(size=8, crop_share=1, mean=(0, 0, 0), std=(1, 1, 1))
    heat = np.array([[0, 1], [0, 0]])
    red = np.asarray(with_heat(Image.new("RGB", (80, 40)), heat, inputs))[..., 0]
    assert not red[:, :20].any() and not red[:, 60:].any()
    assert red[2, 58] > 120 > 20 > red[38, 22]
