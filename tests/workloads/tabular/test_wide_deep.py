import itertools
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from mindspore import Parameter

from tests.reference import assert_close
from tests.strategies import Adam, Ftrl
from tests.support import device
from tests.workloads.tabular.made_up import HEADER, as_text, people
from thorflow.cli.main import main
from thorflow.cluster import calls
from thorflow.cluster.plan import ClusterPlan
from thorflow.data.targets.target import Watcher
from thorflow.flows.evaluate import evaluate
from thorflow.flows.train import train as train_flow
from thorflow.optim.groups import WeightOptions
from thorflow.recipes.load import load_settings
from thorflow.registry.gate.ancestry import seen_by
from thorflow.registry.versions import resolve_model
from thorflow.settings import DataSettings
from thorflow.training.assemble import update_rule
from thorflow.training.jobs import DatasetRef, TrainJob
from thorflow.workloads import jobs
from thorflow.workloads.on_ranks import train
from thorflow.workloads.tabular.embeddings import EmbeddingTable
from thorflow.workloads.tabular.workload import Tabular

pytestmark = pytest.mark.usefixtures("mindspore_here")
SMALL = {
    "model.wide_deep": {"rows": 1025, "width": 4, "hidden": [8]},
    "optimizer": {"rate": {"peak": 0.01}, "peaks": {"ftrl": 0.5}},
    "train": {"batch_size": 32, "epochs": 2},
    "checkpoint.every_steps": 10,
}


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "people").mkdir()
    (folder / "train.csv").write_text(as_text([HEADER, *people(512)]))
    (folder / "Test.csv").write_text(as_text([HEADER, *people(200, 1, ("Lyon", "Oslo", "Unseen"))]))
    return folder


@pytest.mark.parametrize("place", ["device", "host"])
@pytest.mark.parametrize("optimizer", ["ftrl", "lazy_adam", "adam"])
def test_a_table_s_rows_follow_numpy(place, optimizer):
    random, settings = np.random.default_rng(0), load_settings(None, {"optimizer.weight_decay": 0})
    expected = random.standard_normal((9, 3), np.float32)
    rule = update_rule(settings.optimizer, optimizer)
    table = EmbeddingTable(
        "table", expected.copy(), place, rule, WeightOptions(0, 1), optimizer == "adam"
    )
    by_row = [Ftrl(0.1, 1e-8, 1e-8, 1) if optimizer == "ftrl" else Adam(0.1) for _ in expected]
    for step, ids in enumerate(np.int32([[[[1, 2], [2, 5]]], [[[5, 7], [7, 7]]]]), 1):
        table.fetch(ids, rows := Parameter(np.zeros((2, 2, 3), np.float32)))
        assert_close(rows.asnumpy(), expected[ids[0]])
        gradient = random.standard_normal((2, 2, 3), np.float32)
        table.update(ids, gradient, 0.1, step)
        for row in range(9) if optimizer == "adam" else np.unique(ids):
            by_row[row].t = step - 1
            expected[row] = by_row[row].step(expected[row], gradient[ids[0] == row].sum(0))
    assert_close(table.variables()[0].read_whole(), expected)


def test_ranks_places_and_modes_agree_and_split_tables_resume(source, tmp_path):
    data = Tabular().prepare(str(source), str(tmp_path), DataSettings(), Watcher())
    dataset, two = (
        DatasetRef(store=str(tmp_path), fingerprint=data.fingerprint),
        ClusterPlan(device=device(), ranks=2),
    )

    def weights(run, ranks, place, **changes):
        settings = load_settings("wide-deep", SMALL, {"model.wide_deep.tables": place}, changes)
        job = TrainJob(settings=settings, dataset=dataset, run_url=str(tmp_path / run))
        result = train(job, lambda _: None) if ranks == 1 else jobs.train(two, job, lambda _: None)
        return safetensors.numpy.load_file(result.model.weights_url)

    alone = weights("alone", 1, "device")
    with calls.keep_ranks():
        others = [weights("host", 2, "host"), split := weights("split", 2, "split")]
        shutil.rmtree(tmp_path / "split/checkpoints/000000030")
        np.testing.assert_equal(weights("split", 2, "split"), split)
    shutil.rmtree(tmp_path / "split/checkpoints/000000030")
    others += [
        weights("split", 1, "split"),
        weights("eager", 1, "host", cluster={"mode": "pynative"}),
    ]
    assert 0 < np.count_nonzero(alone["wide.table"]) < 400
    for other, name in itertools.product(others, alone):
        assert_close(other[name], alone[name], 1e-2)


def test_the_flow_gates_on_auc_and_the_model_labels_a_csv(source, tmp_path, prefect_server, capsys):
    places = {"data_source": str(source), "store": str(tmp_path / "store"), "device": device()}
    first = train_flow("wide-deep", overrides=SMALL, epochs=3, **places)
    assert first.promoted and first.metrics["auc"] > 0.8
    worse = train_flow("wide-deep", overrides=SMALL, epochs=0.06, **places)
    assert not worse.promoted and "AUC is" in worse.promotion_reason
    assert evaluate("wide-deep@champion", **places).metrics["auc"] == first.metrics["auc"]

    # Without the label, in another order, and with a town that it has never seen.
    rows = list(people(200, 1, ("Lyon", "Oslo", "Unseen")))
    (tmp_path / "new.csv").write_text(as_text((row[2::-1] for row in [HEADER, *rows]), ";"))
    capsys.readouterr()
    assert (
        main(
            [
                "predict",
                "wide-deep@champion",
                str(tmp_path / "new.csv"),
                "--store",
                places["store"],
                "--json",
            ]
        )
        == 0
    )
    predictions = json.loads(capsys.readouterr().out)["predictions"]
    assert predictions[0]["row"].endswith("new.csv, line 2")
    yes = np.array(
        [next(t["probability"] for t in p["top"] if t["label"] == "yes") for p in predictions]
    )
    bought = np.array([row[3] == "yes" for row in rows])
    # By chance, a few rows are training rows too, or repeat another.
    seen = seen_by(resolve_model("wide-deep@1", places["store"]), Tabular().read_samples)
    scored = seen.val.first_copies() & ~seen.has_seen(seen.val)
    assert 190 < first.val_samples == scored.sum() < 200
    pairs = np.sign(yes[bought & scored, None] - yes[~bought & scored])
    assert (pairs.mean() + 1) / 2 == pytest.approx(first.metrics["auc"], abs=1e-4)
