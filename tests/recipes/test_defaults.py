"""What a recipe gets if it names no optimizer, and that it learns with that."""

import csv

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.support import device
from thorflow.cluster import calls
from thorflow.recipes.automatic import settle_for_data
from thorflow.recipes.keys import by_key
from thorflow.recipes.load import load_settings, load_with_defaults
from thorflow.recipes.shipped import shipped_recipes
from thorflow.settings import OptimizerSettings
from thorflow.training.jobs import DatasetRef, EvaluateJob, TrainJob
from thorflow.workloads import jobs
from thorflow.workloads.catalog import prepare_for_training

BARE = load_settings(None).optimizer


def test_the_default_is_thor_with_muon():
    settings = load_settings(None, {"model.name": "resnet50"})
    assert settings.optimizer.name == "thor_muon" and settings.model.zero_init_residual
    assert load_settings(None, by_key(settings)) == settings


@pytest.mark.parametrize("recipe", shipped_recipes())
def test_no_shipped_recipe_depends_on_the_default(recipe):
    assert load_with_defaults(recipe)[1] == set()


@pytest.mark.parametrize(
    "chosen",
    [{"name": "sgd"}, {"name": "thor"}, {"thor": {"interval": 5}}, {"routes": {"fc.*": "sgd"}}],
)
def test_a_recipe_that_chooses_gets_only_what_it_says(chosen):
    settings = load_settings(None, {"optimizer": chosen})
    assert settings.optimizer == OptimizerSettings(**chosen)
    assert not settings.model.zero_init_residual


def test_another_key_changes_only_itself():
    given = {"optimizer.rate.peak": 0.05, "model.zero_init_residual": False}
    settings = load_settings(None, given)
    rate = BARE.rate.model_copy(update={"peak": 0.05})
    assert settings.optimizer == BARE.model_copy(update={"rate": rate})
    assert not settings.model.zero_init_residual


def test_a_default_gives_way_to_a_key_that_it_would_contradict():
    assert not load_settings(None, {"optimizer.dampening": 0.1}).optimizer.nesterov
    cosine = load_settings(None, {"model.name": "wide_deep", "optimizer.rate.shape": "cosine"})
    assert cosine.optimizer.rate.power == 1


@pytest.mark.parametrize(
    ("given", "is_gentle"),
    [
        ({"train.start_from": "hf:a/b"}, True),
        ({"train.start_from": "imagenet@1"}, True),
        ({"train.start_from": "champion", "train.pretrained": "hf:a/b"}, True),
        ({"model.name": "team.nets:build"}, True),
        ({"train.start_from": "champion"}, False),
    ],
)
def test_weights_that_may_be_pretrained_get_a_lower_rate(given, is_gentle):
    assert (load_settings(None, given).optimizer.rate.peak < BARE.rate.peak) == is_gentle


@pytest.mark.parametrize(
    ("given", "recipe"),
    [({"model.name": "wide_deep"}, "wide-deep"), ({"workload": "detection"}, "faster-rcnn")],
)
def test_other_workloads_get_the_optimizer_of_their_recipe(given, recipe):
    assert load_settings(None, given).optimizer == load_settings(recipe).optimizer


def test_a_table_s_length_is_worked_out_in_any_recipe():
    settings = load_settings(None, {"model.name": "wide_deep", "train.batch_size": 64})
    assert settings.automatic == {"train.epochs", "optimizer.rate.peak", "optimizer.rate.power"}


def scores_of(recipe, folder, overrides):
    settings = load_settings(recipe, {"store": str(folder), "cluster.device": device()}, overrides)
    fingerprint = prepare_for_training(settings).fingerprint
    settings = settle_for_data(settings, fingerprint)
    dataset, plan = DatasetRef(store=str(folder), fingerprint=fingerprint), jobs.plan_run(settings)
    with calls.keep_ranks():
        job = TrainJob(settings=settings, dataset=dataset, run_url=str(folder / "run"))
        model = jobs.train(plan, job, lambda _: None).model
        return jobs.evaluate(plan, EvaluateJob(model=model, dataset=dataset)).metrics


def test_a_bare_recipe_learns(tmp_path, seed=1):
    bare = {
        "seed": seed,
        "data": {"source": "builtin:digits", "preprocessing": {"size": 32}},
        "model.name": "resnet18",
        "train": {"epochs": 1, "batch_size": 32},
    }
    assert scores_of(None, tmp_path, bare)["top1"] > 0.85


def test_a_small_table_is_decided_as_well_as_by_logistic_regression(tmp_path, seed=1):
    """A quarter of the wines are of the class, so always saying "other" scores about 0.73."""
    wines = load_wine()
    labels = np.where(wines.target == 2, "third", "other")
    trains = np.arange(len(labels)) % 2 == 0
    (tmp_path / "wines").mkdir()
    for split, rows in (("train", trains), ("val", ~trains)):
        with (tmp_path / "wines" / f"{split}.csv").open("w", newline="") as file:
            table = np.column_stack([wines.data[rows], labels[rows]])
            csv.writer(file).writerows([[*wines.feature_names, "label"], *table])
    regression = make_pipeline(StandardScaler(), LogisticRegression())
    regression.fit(wines.data[trains], labels[trains])
    scores = scores_of("wide-deep", tmp_path, {"data.source": f"{tmp_path}/wines", "seed": seed})
    assert scores["top1"] >= regression.score(wines.data[~trains], labels[~trains]) - 0.05
