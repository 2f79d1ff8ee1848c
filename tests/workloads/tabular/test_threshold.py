"""A table's model after a few steps: its ranking is good, and its raw logits mean little."""

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import thorflow
from tests.support import device
from tests.workloads.predicting.models import chances
from tests.workloads.tabular.made_up import as_text
from thorflow.cluster.calls import keep_ranks
from thorflow.flows.evaluate import evaluate
from thorflow.flows.train import train
from thorflow.registry.gate.ancestry import seen_by
from thorflow.registry.gate.measure import Answers
from thorflow.registry.versions import resolve_model
from thorflow.workloads.tabular.workload import Tabular

HEADER = ["bill", "mass", "flipper", "species"]
BRIEF = {
    "model.wide_deep": {"rows": 1025, "width": 4, "hidden": [8]},
    "optimizer": {"rate": {"peak": 0.0001}, "peaks": {"ftrl": 0.05}},
    "train": {"batch_size": 128, "epochs": 2},
}


def penguins(count, seed):
    random = np.random.default_rng(seed)
    for number in range(count):
        is_rare = number % 5 == 0
        bill = random.normal(46 + 4 * is_rare, 1)
        flipper, species = ("short", "Chinstrap") if is_rare else ("long", "other")
        yield [f"{bill:.2f}", f"{random.normal(4000, 400):.1f}", flipper, species]


def test_it_gives_the_rare_class_and_the_gate_sees_what_predict_does(tmp_path, prefect_server):
    trained_on, unseen = list(penguins(256, 0)), list(penguins(100, 1))
    unseen[1][-1] = "Chinstrap"
    (source := tmp_path / "penguins").mkdir()
    (source / "train.csv").write_text(as_text([HEADER, *trained_on]))
    (source / "val.csv").write_text(as_text([HEADER, *unseen, *trained_on[:30]]))
    (tmp_path / "all.csv").write_text(as_text([HEADER, *trained_on, *unseen]))
    places = {"store": str(tmp_path / "store"), "device": device()}
    with keep_ranks():
        run = train("wide-deep", str(source), overrides=BRIEF, **places)
        scores = evaluate("wide-deep@1", str(tmp_path / "all.csv"), **places)
    assert (run.steps, run.val_samples, run.left_out.seen, run.promoted) == (4, 100, 30, True)
    assert (scores.val_samples, scores.left_out.seen) == (100, 256)
    assert scores.metrics == pytest.approx(run.metrics)

    model = thorflow.load("wide-deep@1", places["store"], "CPU")
    answers = model.predict(source / "val.csv")
    labels = np.array([each["label"] for each in answers])
    truth = np.array([row[-1].lower() for row in unseen])
    assert run.metrics["top1"] == (labels[:100] == truth).mean() > 0.95
    other = [chances(each)["other"] for each in answers[:100]]
    assert run.metrics["auc"] == pytest.approx(roc_auc_score(truth, other), abs=1e-3)
    assert run.metrics["loss"] == pytest.approx(log_loss(truth, other), abs=1e-3)

    version = resolve_model("wide-deep@1", places["store"])
    seen_samples = seen_by(version, Tabular().read_samples)
    judged = Tabular().measure.predicted(
        Answers(version.ref, seen_samples.val, seen_samples.outputs)
    )
    np.testing.assert_array_equal(np.array(model.classes)[judged], labels)
