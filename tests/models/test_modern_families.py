"""ConvNeXt and the vision transformers: on both kinds of layers, in training, and as ONNX."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

from tests.models.small_families import SMALL, randomized, shrink
from tests.reference import assert_close
from tests.support import needs_compiler
from thorflow.layers.standard import ExportedLayers, Layers
from thorflow.layers.tuned import TunedLayers
from thorflow.models.families.vit.network import resampled
from thorflow.models.family import build_network, family_of
from thorflow.models.faster_rcnn.network import Backbone
from thorflow.models.mindir import inference_graph
from thorflow.models.onnx.builder import INPUT, onnx_file
from thorflow.models.onnx.conversion import convert
from thorflow.models.onnx.session import onnx_session
from thorflow.optim.schedules import RunLength
from thorflow.recipes.load import load_settings
from thorflow.settings import ModelSettings
from thorflow.workloads.classification.training import build_step

pytestmark = [pytest.mark.usefixtures("mindspore_here"), pytest.mark.cpu_only, needs_compiler]
IMAGES = np.random.default_rng(0).standard_normal((4, 64, 64, 3), np.float32)
LABELS = np.int32([0, 1, 2, 0])
BOTH = list(SMALL)[:2]


@pytest.fixture(autouse=True)
def small(monkeypatch):
    shrink(monkeypatch.setitem)


def network_of(name, layers):
    return randomized(build_network(ModelSettings(name=name), 3, layers))


def as_onnx(network, images):
    weights = {each.name: each.asnumpy() for each in network.get_parameters()}
    file = onnx_file(convert(inference_graph(network, 64)), weights, {})
    return onnx_session(file, 1).run(None, {INPUT: images.transpose(0, 3, 1, 2)})


def test_convnext_s_norms_have_timm_s_names():
    names = {each.name for each in network_of("convnext_tiny", Layers()).get_parameters()}
    assert {"stem.1.weight", "stages.1.downsample.0.bias", "head.norm.weight"} <= names


@pytest.mark.parametrize("name", SMALL)
def test_standard_layers_tuned_ones_and_onnx_give_the_same(name):
    expected = ms.jit(network_of(name, Layers()))(Tensor(IMAGES)).asnumpy()
    assert_close(ms.jit(network_of(name, TunedLayers()))(Tensor(IMAGES)).asnumpy(), expected)
    assert_close(as_onnx(network_of(name, ExportedLayers()), IMAGES)[0], expected)


@pytest.mark.parametrize("name", BOTH)
def test_thor_with_muon_steps_alike_on_both_freezes_and_resumes(name):
    def step_on(kernels):
        changes = {
            "model.name": name,
            "train": {"precision": "float32", "frozen_stages": 2},
            "cluster.kernels": kernels,
            "optimizer": {"name": "thor_muon", "rate": {"peak": 0.05, "warmup_share": 0}},
        }
        step = build_step(load_settings(None, changes), 3, RunLength(50, 50))
        randomized(step.network)
        return step

    tuned, standard = step_on("auto"), step_on("standard")
    batch = Tensor(IMAGES), Tensor(LABELS)
    first = {name: values.copy() for name, values in tuned.weights().items()}
    tuned(*batch), standard(*batch)
    learning = {weight.name for weight in tuned.network.trainable_params()}
    assert family_of(name).head + ".weight" in learning and len(learning) < 0.6 * len(first)
    for key, values in tuned.weights().items():
        if key in learning:
            assert_close(values - first[key], standard.weights()[key] - first[key], 2e-2)
        else:
            np.testing.assert_array_equal(values, first[key])

    saved = tuned.state()
    losses = [float(tuned(*batch)) for _ in range(8)]
    assert losses[-1] < losses[0]
    tuned.restore(saved)
    assert [float(tuned(*batch)) for _ in range(8)] == losses


class Joined(ms.nn.Cell):
    """An export has one output."""

    def __init__(self, backbone):
        super().__init__(auto_prefix=False)
        self.backbone = backbone

    def construct(self, images):
        maps = [each.transpose(0, 2, 3, 1).flatten(start_dim=1) for each in self.backbone(images)]
        return ms.ops.concat(maps, 1)


@pytest.mark.parametrize("name", BOTH)
def test_as_a_backbone_it_gives_three_maps_and_exports(name):
    tuned, exported = Backbone(name, TunedLayers()), Backbone(name, ExportedLayers())
    for backbone in (tuned, exported):
        randomized(backbone.network)
    assert not [each for each in tuned.get_parameters() if each.name.startswith("head")]
    maps = [each.asnumpy() for each in ms.jit(tuned)(Tensor(IMAGES))]
    assert [each.shape[1:] for each in maps] == list(
        zip((8, 4, 2), (8, 4, 2), tuned.widths, strict=True)
    )
    (joined,) = as_onnx(Joined(exported), IMAGES)
    ends = np.cumsum([each[0].size for each in maps])
    for ours, theirs in zip(maps, np.split(joined, ends[:-1], axis=1), strict=True):
        assert_close(theirs.reshape(ours.shape), ours)


def test_resampled_positions_keep_their_rows_and_columns():
    rows = np.arange(6, dtype=np.float32)[None, :, None, None] + np.zeros((1, 6, 6, 2), np.float32)
    found = resampled(Tensor(rows), 3, 4).asnumpy()
    assert found.shape == (1, 3, 4, 2)
    np.testing.assert_allclose(found[0, 1], 2.5, atol=1e-5)
