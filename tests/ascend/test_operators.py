"""Thorflow's operators and calls, against what the installed MindSpore says of them."""

import ast
import functools
import re
from pathlib import Path

import mindspore as ms
import pytest

import thorflow
from thorflow.cluster.launch import call_on_ranks
from thorflow.recipes.load import load_settings

INSTALLED = Path(ms.__file__).parent
# They order a graph or arrange its values, and are no kernels.
STRUCTURE = {"Depend", "Load", "MakeTuple", "TupleGetItem", "UpdateState", "make_list"}
# These run outside graphs.
EAGER = {"AllGather", "AlltoAll", "Broadcast", "InplaceCopy"}


@functools.cache
def with_kernels():
    """By an aclnn kernel in the Ascend library, or an adapter to one of CANN's own operators."""
    library = (INSTALLED / "lib/plugin/libmindspore_ops_ascend.so").read_bytes()
    headers = (INSTALLED / "include").glob("**/ascend/res_manager/op_adapter/op_declare/*.h")
    adapters = re.findall(r"DECLARE_OP_ADAPTER\((\w+)\)", "".join(map(Path.read_text, headers)))
    return {*map(bytes.decode, re.findall(rb"\d([A-Z][A-Za-z0-9]*?)Ascend", library)), *adapters}


def is_declared(name):
    """Where MindSpore's manual lists platforms, it has the last word."""
    for public in (getattr(ms.ops, spelling, None) for spelling in (name, name.lower())):
        if platforms := re.search(r"Supported Platforms:\s*(``.*)", public.__doc__ or ""):
            return "Ascend" in platforms[1]
    return name in with_kernels()


@pytest.mark.cpu_only
def test_every_operator_is_declared_for_ascend(tmp_path):
    unsplit = {"gradient_fusion": {"split": []}, "second_order_fusion": {"split": []}}
    # The options that the recipe lacks add operators, and take only ApplyMomentum away.
    options = {
        "optimizer.nesterov": True,
        "optimizer.thor": {"kl_clip": 0.1, "trust_ratio": 0.1, "factor_patches": 8},
        "train": {"loss_scale": {"dynamic": True}, "float32_batch_norm": True},
    }
    runs = [options, {"optimizer.name": "sgd"}]
    settings = [
        load_settings("imagenet-thor", {"cluster": unsplit}, run).model_dump() for run in runs
    ]
    saving = {
        "MS_DEV_SAVE_GRAPHS": "1",
        "MS_DEV_SAVE_GRAPHS_PATH": str(tmp_path),
        "MS_DEV_DUMP_IR_PASSES": "validate",
    }
    call_on_ranks("tests.ascend.graphs:compile_all", {"settings": settings}, 2, saving)
    text = "".join(map(Path.read_text, tmp_path.glob("rank_0/*validate*.ir")))
    used = set(re.findall(r"^ *%\d+\(.*?\) = (?:PrimFunc_)?(\w+)", text, re.MULTILINE)) - STRUCTURE
    assert used >= {"AllReduce", "ApplyMomentum", "BatchMatMul", "Conv2DBackpropFilter", "Gather"}
    assert sorted(name for name in used | EAGER if not is_declared(name)) == []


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
