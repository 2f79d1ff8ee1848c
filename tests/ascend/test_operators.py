"""Thorflow's operators and calls, against what the installed MindSpore says of them."""

import ast
import functools
import re
from pathlib import Path

import mindspore as ms
import pytest

import thorflow
from tests.ascend.declared import faults_of, is_declared, operators_of
from thorflow.recipes.load import load_settings
from thorflow.workloads.catalog import prepare_for_training, workload_of

RECIPES = sorted(
    file.stem for file in (Path(thorflow.__file__).parent / "deployments/recipes").glob("*.yaml")
)
# These run outside graphs.
EAGER = {"AllGather", "AlltoAll", "Broadcast", "InplaceCopy"}


def on_a_device(recipe, precision, *further):
    changes = {
        "cluster": {"gradient_fusion.split": [], "second_order_fusion.split": []},
        "cluster.decoding_processes": 1,
        "optimizer.thor.inversion": "products",
        "train.precision": precision,
    }
    return load_settings(recipe, changes, *further)


def options_of(settings):
    """Recipes that agree in these have the same operators."""
    thor, train = settings.optimizer.thor, settings.train
    chosen = thor.kl_clip, thor.trust_ratio, thor.factor_patches, train.loss_scale.dynamic
    chosen += train.frozen_stages, train.balanced_loss, train.sync_batch_norm
    return settings.optimizer.name, settings.optimizer.nesterov, *map(bool, chosen)


@pytest.mark.cpu_only
def test_each_classifier_s_recipe_suits_ascend_in_float16(tmp_path):
    classifiers = [r for r in RECIPES if workload_of(load_settings(r)).name == "classification"]
    recipes = [on_a_device(recipe, "float16") for recipe in classifiers]
    distinct = {options_of(settings): settings.model_dump() for settings in recipes}
    used = operators_of(
        "tests.ascend.graphs:compile_the_rest", {"settings": [*distinct.values()]}, 1, tmp_path
    )
    assert {name for name, *_ in used} >= {"ApplyMomentum", "BatchMatMul", "Conv2DBackpropFilter"}
    assert any(name == "Conv2D" and takes[0][0] == "Float16" for name, takes, _ in used)
    assert faults_of(used) == []
    assert all(map(is_declared, EAGER))


@pytest.mark.cpu_only
def test_the_imagenet_recipes_suit_ascend_in_bfloat16_on_two_ranks(tmp_path):
    settings = [
        on_a_device(r, "bfloat16").model_dump()
        for r in ("imagenet-thor", "imagenet-sgd-large-batch")
    ]
    used = operators_of("tests.ascend.graphs:compile_steps", {"settings": settings}, 2, tmp_path)
    assert {name for name, *_ in used} >= {"AllReduce", "BatchNorm"}
    assert any(name == "Conv2D" and takes[0][0] == "BFloat16" for name, takes, _ in used)
    assert faults_of(used) == []


@pytest.mark.cpu_only
def test_the_detector_suits_ascend(tmp_path):
    small = {"name": "resnet18", "detector": {"channels": 16, "hidden": 16, "proposals": 4}}
    changes = {"model": small, "train.precision": "float16", "optimizer.thor.inversion": "products"}
    job = {"settings": load_settings("faster-rcnn", changes).model_dump()}
    used = operators_of("tests.ascend.graphs:compile_detector", job, 1, tmp_path)
    assert {name for name, *_ in used} >= {"NMSWithMask", "Gather", "Conv2DBackpropFilter"}
    assert faults_of(used) == []


@pytest.mark.cpu_only
def test_convnext_and_the_transformers_suit_ascend(tmp_path):
    settings = [
        on_a_device("imagenet-fast", precision, {"model.name": name, "train.frozen_stages": 3})
        for name, precision in (
            ("convnext_tiny", "float16"),
            ("vit_small_patch14_dinov2", "bfloat16"),
        )
    ]
    job = {"settings": [each.model_dump() for each in settings]}
    used = operators_of("tests.ascend.graphs:compile_steps", job, 1, tmp_path)
    assert {name for name, *_ in used} >= {"LayerNorm", "LayerNormGrad", "Erf", "Softmax"}
    assert faults_of(used) == []


@pytest.mark.cpu_only
def test_wide_and_deep_suits_ascend(tmp_path):
    rows = (f"{n % 7},{'abc'[n % 3]},{n * n},{'yes' if n % 2 else 'no'}" for n in range(200))
    (tmp_path / "rows.csv").write_text("\n".join(["size,kind,area,label", *rows]))
    changes = {
        "store": str(tmp_path / "store"),
        "data.source": str(tmp_path / "rows.csv"),
        "train": {"precision": "float16", "batch_size": 8, "epochs": 1},
    }
    settings = load_settings("wide-deep", changes)
    job = {
        "settings": settings.model_dump(),
        "fingerprint": prepare_for_training(settings).fingerprint,
    }
    used = operators_of("tests.ascend.graphs:compile_table", job, 1, tmp_path / "graphs")
    assert any(name == "MatMul" and takes[0][0] == "Float16" for name, takes, _ in used)
    assert faults_of(used) == []


@pytest.mark.parametrize(
    "operator",
    [
        ("Add", (("Float64", "2"),), ()),
        ("MaxPool", (("BFloat16", "2, 2, 2, 2"),), ()),
        ("Tan", (("Float32", "2"),), ()),
        ("Add", (), (("Float32", "-1, 4"),)),
        ("MatMul", (("Float16", "2, 2"), ("Float32", "2, 2")), ()),
        ("BatchNorm", (("BFloat16", "2, 2, 2, 2"), ("Float32", "2")), ()),
    ],
)
def test_the_check_finds_a_wrong_type_or_shape(operator):
    assert len(faults_of([operator])) == 1


@pytest.mark.parametrize("name", ["Cholesky", "CholeskyInverse", "PyExecute"])
def test_the_check_finds_a_gap(name):
    assert not is_declared(name)


def test_no_deprecated_call_is_used():
    found = {}
    for file in Path(thorflow.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            spelled = ast.unparse(node) if isinstance(node, ast.Attribute) else ""
            if match := re.fullmatch(r"(?:ms\.|mindspore\.|(?=ops\.|nn\.))([\w.]+)", spelled):
                public = functools.reduce(getattr, match[1].split("."), ms)
                found[spelled] = public.__doc__ if callable(public) else ""
    assert {"ms.jit", "ops.AllReduce", "ms.data_sink"} <= found.keys()
    gone = re.compile(r"Platforms:\s*Deprecated|(API|api|interface)\s+(will\s+be|is)\s+deprecated")
    assert gone.search(ms.get_context.__doc__)
    assert [name for name, manual in found.items() if gone.search(manual or "")] == []
