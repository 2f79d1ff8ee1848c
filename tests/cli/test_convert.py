"""Import, export and fine-tuning, with one rank for all the conversions."""

import json

import numpy as np
import pytest
import safetensors.numpy

from tests.support import tiny_recipe, write_colours
from thorflow.cli.main import main
from thorflow.cluster.calls import keep_ranks
from thorflow.flows.train import train
from thorflow.layers.standard import Layers
from thorflow.models.families.resnet.network import DESIGNS, ResNet
from thorflow.models.family import build_network
from thorflow.registry.versions import resolve_model
from thorflow.settings import ModelSettings
from thorflow.storage.document import sha256
from thorflow.training.jobs import ExportJob
from thorflow.workloads.jobs import export

SMALL = "--arch resnet20 --set data.preprocessing.size=8"


def weights_of(model, store):
    return safetensors.numpy.load_file(resolve_model(model, str(store)).ref.weights_url)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, mindspore_here):
    """With net@1, imported from half precision under a wrapper's names."""
    folder, random = tmp_path_factory.mktemp("convert"), np.random.default_rng(0)
    weights = {
        f"module.{p.name}": random.normal(*((1, 0.1) if p.ndim == 1 else (0, 0.04)), p.shape)
        for p in ResNet(DESIGNS["resnet20"], 3, Layers()).get_parameters()
    }
    halves = {name: values.astype(np.float16) for name, values in weights.items()}
    safetensors.numpy.save_file(halves, folder / "given.safetensors")
    (folder / "classes.txt").write_bytes(b"red\r\ncat\r\nblue\r\n")
    (folder / "two.txt").write_text("a\nb\n")
    (folder / "model.pth").write_bytes(b"PK\x03\x04")
    with pytest.MonkeyPatch.context() as patch, keep_ranks():
        patch.chdir(folder)
        line = f"models import given.safetensors --name net --classes classes.txt {SMALL}"
        assert main(line.split()) == 0
        ours = weights_of("net@1", "thorflow-store")
        np.testing.assert_equal({f"module.{name}": array for name, array in ours.items()}, halves)
        yield folder


@pytest.fixture
def models(folder, capsys):
    def command(line, status=0):
        capsys.readouterr()
        ended = main(["models", *line.split(), "--json"])
        result = json.loads(capsys.readouterr().out)
        assert ended == status, result
        return result

    return command


@pytest.mark.parametrize("kind", ["onnx", "ckpt", "safetensors", "mindir"])
def test_an_export_gives_our_outputs_in_its_own_runtime(folder, models, kind):
    assert models(f"export net@1 out/net.{kind} --batch-size 2")["difference"] < 1e-3
    described = json.loads((folder / f"out/net.{kind}.json").read_text())
    assert described["classes"] == ["red", "cat", "blue"]
    if kind in ("ckpt", "safetensors"):
        models(f"import out/net.{kind} --name {kind} {SMALL}")
        back, first = (weights_of(f"{name}@1", "thorflow-store") for name in (kind, "net"))
        np.testing.assert_equal(back, first)


def test_an_imported_model_is_listed_and_shown(folder, capsys):
    assert main(["models", "list", "net"]) == main(["models", "show", "net"]) == 0
    shown = capsys.readouterr().out
    assert "imported" in shown and f"from {folder}/given.safetensors" in shown


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"import given.safetensors --name x --classes two.txt {SMALL}", "names 2 classes"),
        (
            "import given.safetensors --name x --arch resnet32",
            "for layer1.3.conv1.weight it has no",
        ),
        (f"import model.pth --name x {SMALL}", "pickle"),
        (f"import absent.ckpt --name x {SMALL}", "not a readable file"),
        ("export net@1 net.pt", ".onnx"),
        ("export net@1 given.safetensors", "exists"),
    ],
)
def test_bad_input_is_explained(models, line, message):
    assert message in models(line, 2)["error"]


def test_a_fine_tune_keeps_its_frozen_stages_and_scales_the_rates(folder, prefect_server):
    write_colours(folder / "images", side=8, train=8, val=2)
    (folder / "recipe.yaml").write_text(tiny_recipe() + "optimizer.rate_factors: {layer3.*: 1e-9}")
    overrides = {"train.frozen_stages": 1, "data.augmentation.earlier_sizes": [12]}
    summary = train(
        "recipe.yaml",
        "images",
        epochs=2,
        start_from="net@1",
        overrides=overrides,
        optimizer_name="thor",
    )
    before, after = (weights_of(model, summary.store) for model in ("net@1", "colours@1"))
    moved = {name for name in before if np.abs(before[name] - after[name]).max() > 1e-7}
    assert not any(name.startswith(("conv1", "bn1", "layer1")) for name in moved)
    assert {name.rpartition(".")[2] for name in moved if "layer3" in name} == {
        "running_mean",
        "running_var",
    }
    assert {"layer2.0.conv1.weight", "fc.weight"} <= moved


def test_onnx_has_the_shortcut_without_weights(folder):
    model = ModelSettings(name="resnet20", shortcut="A")
    network = build_network(model, 3, Layers())
    network.initialize(seed=0)
    data = safetensors.numpy.save({p.name: p.asnumpy() for p in network.get_parameters()})
    (file := folder / "a.safetensors").write_bytes(data)
    changes = {"weights_url": str(file), "weights_sha256": sha256(data), "model": model}
    ref = resolve_model("net@1", "thorflow-store").ref.model_copy(update=changes)
    assert export(ExportJob(model=ref, format="onnx", batch_size=1, output=f"{file}.onnx")) < 1e-5
