import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor

from tests.reference import assert_close
from tests.support import needs_compiler
from thorflow.errors import InputError
from thorflow.layers.choice import choose_layers
from thorflow.layers.standard import Layers
from thorflow.layers.tuned import TunedLayers
from thorflow.models.families.resnet.network import Architecture, BasicBlock, Bottleneck, ResNet
from thorflow.models.family import build_network
from thorflow.optim.capture import attach
from thorflow.optim.thor import Thor
from thorflow.settings import ModelSettings
from thorflow.training.loss import SmoothedCrossEntropy
from thorflow.training.step import TrainStep

pytestmark = pytest.mark.usefixtures("mindspore_here")


@pytest.mark.parametrize(
    ("name", "classes", "size"),
    [
        ("resnet18", 1000, 11_689_512),
        ("resnet34", 1000, 21_797_672),
        ("resnet50", 1000, 25_557_032),
        ("resnet101", 1000, 44_549_160),
        ("resnet152", 1000, 60_192_808),
        ("resnet20", 10, 272_474),
        ("resnet32", 10, 466_906),
        ("resnet56", 10, 855_770),
        ("resnet110", 10, 1_730_714),
    ],
)
def test_the_well_known_numbers_of_parameters(name, classes, size):
    network = build_network(ModelSettings(name=name), classes, Layers())
    assert sum(weight.size for weight in network.trainable_params()) == size


def test_resnet50_has_161_gradients_and_54_preconditioned_layers():
    network = build_network(ModelSettings(), 1000, Layers())
    names = [weight.name for weight in network.trainable_params()]
    assert len(set(names)) == 161
    assert {"conv1.weight", "layer4.0.downsample.1.bias", "fc.bias"} <= set(names)
    assert len(attach(network, 128, None)) == 54


def test_every_layer_is_captured_including_the_shortcuts():
    network = ResNet(Architecture(BasicBlock, (1, 1, 1), True), 3, choose_layers()).set_train()
    network.initialize(seed=0)
    step = TrainStep(network, SmoothedCrossEntropy(), Thor(network, 0.01))
    images = Tensor(np.random.default_rng(0).normal(size=(4, 8, 8, 3)), ms.float32)
    step(images, Tensor([0, 1, 2, 0], ms.int32))
    state = step.state()
    assert state["thor.positions"].tolist() == [64, 64, 64, 16, 16, 16, 4, 4, 4, 1]
    assert (state["thor.traces"] > 0).all()


def test_too_few_outputs_are_refused():
    with pytest.raises(InputError, match=r"model\.outputs is 3, but the data has 4"):
        build_network(ModelSettings(outputs=3), 4, Layers())


def test_bfloat16_on_standard_cpu_operators_is_refused():
    with pytest.raises(InputError, match=r"train\.precision"):
        choose_layers("standard", "bfloat16")


def run(design, layers, size, fused=False, frozen=0):
    network = ResNet(design, 7, layers).set_train()
    network.initialize(seed=3)
    network.freeze(frozen)
    if fused:
        network.fuse(layers)
    images = Tensor(np.random.default_rng(0).normal(size=(6, size, size + 3, 3)), ms.float32)
    criterion = SmoothedCrossEntropy(0.1)

    def loss(images, labels):
        return criterion(network(images), labels)

    def logits(images):
        return network(images)

    weights = network.trainable_params()
    labels = Tensor(np.arange(6, dtype=np.int32))
    value, gradients = ms.jit(ms.value_and_grad(loss, None, weights))(images, labels)
    network.set_train(False)
    results = {"loss": value, "logits": ms.jit(logits)(images)}
    results |= {f"d {w.name}": g for w, g in zip(weights, gradients, strict=True)}
    results |= {parameter.name: parameter for parameter in network.get_parameters()}
    return {name: tensor.asnumpy() for name, tensor in results.items()}


@needs_compiler
@pytest.mark.parametrize(
    ("design", "size"),
    [(Architecture(BasicBlock, (1, 1, 1), True), 9), (Architecture(Bottleneck, (1,) * 3), 22)],
)
@pytest.mark.parametrize(("fused", "frozen"), [(False, 0), (True, 0), (True, 2)])
@pytest.mark.cpu_only
def test_all_paths_give_the_same_parameters_outputs_and_gradients(design, size, fused, frozen):
    standard = run(design, Layers(), size, frozen=frozen)
    tuned = run(design, TunedLayers(), size, fused, frozen)
    assert list(standard) == list(tuned)
    for name, expected in standard.items():
        if expected.any():
            assert_close(tuned[name], expected, 2e-3)
        else:
            assert not tuned[name].any()
