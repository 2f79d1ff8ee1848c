"""The ways of sending less, and synchronised batch norm, on two real ranks."""

import logging
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.networks import batch, plain_network, plain_reference, weights_of
from tests.reference import assert_close
from tests.strategies import BlockMomentum, Feedback
from tests.support import device, write_colours
from tests.training import strategy_functions
from thorflow.cluster.launch import Ranks
from thorflow.cluster.plan import ClusterPlan
from thorflow.data.prepare import prepare
from thorflow.recipes.load import load_settings
from thorflow.recipes.shipped import shipped_recipes
from thorflow.registry.curves import Curves
from thorflow.registry.lineage import find_parent
from thorflow.registry.trained import open_trained
from thorflow.storage.folder import Folder
from thorflow.training.jobs import DatasetRef, TrainJob

pytestmark = pytest.mark.usefixtures("mindspore_here")
RATE = 0.02


@pytest.fixture(scope="module")
def pair():
    root = str(Path(__file__).parents[2])
    with closing(Ranks(ClusterPlan(device=device(), ranks=2), None, [root])) as ranks:
        yield lambda function, job: ranks.call(f"{strategy_functions.__name__}:{function}", job)


def trained_plain(pair, folder, steps, changes, **job):
    """The weights' change, which must be the same on both ranks."""
    sgd = {"name": "sgd", "rate": {"peak": RATE, "power": 0}, "weight_decay": 0}
    settings = load_settings(None, {"optimizer": sgd, "train.batch_size": 8}, changes)
    pair(
        "train_plain",
        {"settings": settings.model_dump(), "steps": steps, "folder": str(folder), **job},
    )
    first, second = (dict(np.load(folder / f"{rank}.npz")) for rank in (0, 1))
    np.testing.assert_equal(first, second)
    return {name: first[name] - start for name, start in weights_of(plain_network()).items()}


def halves(index):
    return zip(*(np.split(part, 2) for part in batch(index)), strict=True)


def assert_mostly_close(change, weights, names):
    """Rounding can send a number on the edge of two levels to the other one."""
    start = weights_of(plain_network())
    for name in names:
        expected = weights[name] - start[name]
        assert np.linalg.norm(change[name] - expected) < 0.02 * np.linalg.norm(expected), name


@pytest.mark.parametrize("bits", [1, 4])
def test_quantised_training_matches_numpy(pair, tmp_path, bits):
    changes = {
        "exchange": {"name": "quantized", "bits": bits, "warm_start_samples": 8},
        "optimizer": {
            "routes": {"hidden.*": "adam"},
            "exchanges": {"adam": "float16"},
            "peaks": {"adam": 1e-12},
        },
        "train.loss_scale": {"initial": 64, "dynamic": True},
    }
    change = trained_plain(pair, tmp_path, 5, changes, poisoned_step=2)
    weights = weights_of(plain_network())
    own = [name for name in weights if not name.startswith("hidden.")]
    ends = np.cumsum([weights[name].size for name in own])
    senders = [[Feedback(bits) for _ in range(2)] for _ in range(2)]
    velocity = 0
    for step in (0, 1, 3, 4):
        gradients = [plain_reference(weights, *half)[1] for half in halves(step)]
        flat = np.array([np.concatenate([g[name].ravel() for name in own]) for g in gradients])
        stripes = np.pad(flat, ((0, 0), (0, ends[-1] % 2))).reshape(2, 2, -1)
        sums = list(stripes.sum(0))
        for me, other in ((0, 1), (1, 0)) if step else ():
            received = senders[other][me].send(stripes[other, me], (step, other, me))
            sums[me] = senders[me][me].send(stripes[me, me] + received, (step, me, me))
        # The last stripe ends in padding, of which nothing is remembered.
        for by_stripe in senders if step else ():
            by_stripe[1].residual[ends[-1] // 2 :] = 0
        velocity = 0.9 * velocity + np.concatenate(sums) / 2
        for name, part in zip(own, np.split(velocity, ends), strict=False):
            weights[name] = weights[name] - RATE * part.reshape(weights[name].shape)
    assert_mostly_close(change, weights, own)


def test_float16_is_close_to_all_reduce_and_not_the_same(pair, tmp_path):
    half, full = (
        trained_plain(pair, tmp_path, 2, {"exchange.name": n}) for n in ("float16", "all_reduce")
    )
    for name, change in full.items():
        assert_close(half[name], change, 5e-3)
    assert not np.array_equal(half["hidden.weight"], full["hidden.weight"])


@pytest.mark.parametrize(
    ("changes", "constants", "resets"),
    [
        ({}, (0.5, 1, True), True),
        (
            {
                "block_momentum": 0.3,
                "block_rate": 0.8,
                "block_nesterov": False,
                "reset_momentum": False,
            },
            (0.3, 0.8, False),
            False,
        ),
    ],
)
def test_block_momentum_matches_numpy(pair, tmp_path, changes, constants, resets):
    chosen = {"name": "block_momentum", "block_samples": 16, **changes}
    change, start = (
        trained_plain(pair, tmp_path, 5, {"exchange": chosen}),
        weights_of(plain_network()),
    )
    blocks = {name: BlockMomentum(weights, *constants) for name, weights in start.items()}
    by_rank, velocities = [dict(start), dict(start)], [dict.fromkeys(start, 0) for _ in range(2)]
    for index in range(5):
        for weights, velocity, half in zip(by_rank, velocities, halves(index), strict=True):
            for name, gradient in plain_reference(weights, *half)[1].items():
                velocity[name] = 0.9 * velocity[name] + gradient
                weights[name] = weights[name] - RATE * velocity[name]
        if index in (1, 3, 4):
            merged = {
                name: block.merge([w[name] for w in by_rank]) for name, block in blocks.items()
            }
            by_rank = [dict(merged), dict(merged)]
            velocities = [dict.fromkeys(start, 0) for _ in range(2)] if resets else velocities
    for name in start:
        assert_close(change[name], merged[name] - start[name], 1e-3)


@pytest.mark.parametrize("tuned", [False, pytest.param(True, marks=pytest.mark.cpu_only)])
def test_synchronised_batch_norm_equals_one_rank_with_the_whole_batch(pair, tmp_path, tuned):
    job = {"folder": str(tmp_path), "tuned": tuned}
    strategy_functions.normalize(job)
    alone = dict(np.load(tmp_path / "0.npz"))
    pair("normalize", job)
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in (0, 1))
    for name in ("y", "dx", "dshortcut"):
        assert_close(np.concatenate([first[name], second[name]]), alone[name])
    for name in ("dgain", "dbias"):
        assert_close(first[name] + second[name], alone[name])
    for name in ("mean", "variance"):
        assert_close(first[name], alone[name], 1e-5)
        np.testing.assert_array_equal(first[name], second[name])


@pytest.fixture(scope="module")
def job_for(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_colours(root / "images", side=8, train=11, val=3)
    dataset = DatasetRef(
        store=str(root), fingerprint=prepare(str(root / "images"), str(root)).fingerprint
    )
    small = {
        "data.preprocessing.size": 8,
        "model.name": "resnet20",
        "optimizer.rate": {"peak": 0.05, "warmup_from": 0.01},
        "train": {"batch_size": 8, "epochs": 2.5},
        "checkpoint": {"every_steps": 3, "keep": 9},
        "cluster.reuse_graphs": False,
    }

    def make(recipe, folder, changes):
        settings = load_settings(recipe, small, changes)
        parent = find_parent(settings)
        inherited = parent and {"parent": parent.model, "optimizer_state": parent.optimizer_state}
        return TrainJob(
            settings=settings, dataset=dataset, run_url=str(folder), **inherited or {}
        ).model_dump()

    return make


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("cifar10-1bit", {"exchange.warm_start_samples": 16}),
        ("cifar10-1bit", {"exchange.name": "float16", "cluster.mode": "pynative"}),
        ("cifar10-block-momentum", {"exchange": {"block_samples": 32, "reset_momentum": False}}),
        ("imagenet-sgd-large-batch", {"train.micro_batch": 2}),
    ],
)
def test_each_strategy_resumes_bit_for_bit(pair, job_for, tmp_path, caplog, recipe, changes):
    job = job_for(recipe, tmp_path, changes)
    whole, _ = pair("train_small", job)
    assert (whole["steps"], whole["skipped_steps"]) == (10, 0)
    # Only rank 1 can see that the newest is damaged, where it has a part of its own.
    newest = tmp_path / "checkpoints/000000009"
    next(newest.glob("rank-1/*.safetensors"), next(newest.glob("*state.safetensors"))).write_bytes(
        b""
    )
    shutil.rmtree(tmp_path / "checkpoints/000000008", ignore_errors=True)
    with caplog.at_level(logging.INFO):
        resumed, _ = pair("train_small", job)
    assert "Continuing from the checkpoint of step 6" in caplog.messages
    assert resumed["model"] == whole["model"]
    scored = Curves.of(open_trained(Folder(str(tmp_path)))).validation_curves().get("top1", [])
    assert [step for step, _ in scored] == ([4, 8] if "large" in recipe else [])

    if recipe == "cifar10-block-momentum":
        alone = strategy_functions.train_small(job)
        assert (alone["steps"], alone["ranks"], alone["skipped_steps"]) == (10, 1, 0)


def test_shared_memory_and_mindspore_s_all_reduce_train_the_same_model(pair, job_for, tmp_path):
    def weights(shared):
        changes = {"cluster.shared_memory": shared, "train.epochs": 0.5}
        result, _ = pair("train_small", job_for("cifar10-sgd", tmp_path / str(shared), changes))
        return result["model"]["weights_sha256"]

    assert weights(True) == weights(False)


def test_a_snapshot_starts_a_run_with_or_without_its_momentum(job_for, tmp_path):
    def state(name, step, **train):
        changes = {
            "optimizer": {"rate": {"drop_at_shares": [], "warmup_share": 0}, "nesterov": False},
            "checkpoint.every_steps": 1,
            "cluster.mode": "pynative",
        }
        strategy_functions.train_small(
            job_for("cifar10-1bit", tmp_path / name, changes | {"train": {"epochs": 0.5, **train}})
        )
        return safetensors.numpy.load_file(
            next(tmp_path.glob(f"{name}/checkpoints/*0{step}/*state.*"))
        )

    first, snapshot = state("first", 2), str(tmp_path / "first/checkpoints/000000002")
    cold = state("cold", 1, start_from=snapshot)
    warm = state("warm", 1, start_from=snapshot, with_optimizer_state=True)
    for name in ("fc.weight", "conv1.weight"):
        assert_close(cold[name], first[name] - 0.05 * cold[f"velocity.{name}"])
        assert_close(
            warm[f"velocity.{name}"] - cold[f"velocity.{name}"], 0.9 * first[f"velocity.{name}"]
        )


@pytest.mark.parametrize(
    "recipe", sorted(set(shipped_recipes()) - {"wide-deep", "imagenet-thor-8", "faster-rcnn"})
)
def test_every_recipe_runs_in_pynative_mode(pair, job_for, tmp_path, recipe):
    unsplit = {"gradient_fusion": {"split": []}, "second_order_fusion": {"split": []}}
    changes = {
        "cluster": {"mode": "pynative", **unsplit},
        "train": {"epochs": 0.5, "start_from": None, "new_head": False, "frozen_stages": 0},
        "optimizer.rate.peak": 0.01,
    }
    result, _ = pair("train_small", job_for(recipe, tmp_path, changes))
    assert (result["steps"], result["skipped_steps"]) == (2, 0)
