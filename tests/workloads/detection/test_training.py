"""A tiny detector, from new weights, on coloured boxes."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.numpy
from PIL import Image
from playwright.sync_api import expect
from pycocotools.coco import COCO
from scipy.special import expit

import thorflow
from tests.browser import browser_page
from tests.endpoint.running import ask, endpoint, metrics_of
from tests.support import device, ranks_of
from tests.workloads.detection import reference
from tests.workloads.detection.sources import TINY_RECIPE, scenes, write_coco
from thorflow.cli.main import main
from thorflow.cluster.plan import ClusterPlan
from thorflow.data.dataset import PreparedDataset
from thorflow.data.order import SampleOrder
from thorflow.data.prepare import prepare
from thorflow.data.targets.boxes import BoxTarget
from thorflow.errors import InputError, RankError
from thorflow.flows.train import train
from thorflow.models.faster_rcnn.host import POSITIVE, UNUSED
from thorflow.optim.schedules import RunLength
from thorflow.recipes.load import load_settings
from thorflow.registry.trained import stored_weights
from thorflow.training.jobs import DatasetRef, TrainJob
from thorflow.workloads import jobs, on_ranks
from thorflow.workloads.detection.training import Boxes

MADE = scenes(40, 32)


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_coco(tmp_path / "scenes", MADE)
    Path("boxes.yaml").write_text(
        TINY_RECIPE + f"data.source: scenes\ncluster.device: {device()}\n"
    )
    return "boxes.yaml"


def job_for(recipe, run, **changes):
    store = str(Path("store").absolute())
    dataset = DatasetRef(
        store=store,
        fingerprint=prepare(str(Path("scenes").absolute()), store, BoxTarget).fingerprint,
    )
    settings = load_settings(recipe, changes)
    return TrainJob(settings=settings, dataset=dataset, run_url=str(Path(run).absolute()))


@pytest.mark.long
def test_a_run_with_thor_that_is_killed_on_two_ranks_resumes_bit_for_bit(recipe, caplog):
    caplog.set_level("INFO")
    plan = ClusterPlan(device=device(), ranks=2)
    thor = {
        "optimizer.name": "thor",
        "optimizer.thor": {"interval": 5, "block_size": 32, "trust_ratio": 0.1},
    }
    changes = thor | {"train.epochs": 1.2, "checkpoint.every_steps": 3, "train.frozen_stages": 3}
    whole = jobs.train(plan, job_for(recipe, "whole", **changes), lambda _: None)

    def kill(_):
        if list(Path("killed").glob("checkpoints/*/manifest.json")):
            for process in ranks_of(psutil.Process()):
                process.kill()

    with pytest.raises(RankError):
        jobs.train(plan, job_for(recipe, "killed", **changes), kill)
    resumed = jobs.train(plan, job_for(recipe, "killed", **changes), lambda _: None)
    assert "Continuing from the checkpoint" in caplog.text
    assert (whole.skipped_steps, whole.refreshes) == (0, 3)
    assert resumed.model.weights_sha256 == whole.model.weights_sha256


@pytest.mark.usefixtures("mindspore_here")
def test_four_stages_train_their_own_parts_and_resume_within_one(recipe):
    stages = {"schedule": "four_stages", "rpn_epochs": 0.2, "head_epochs": 0.2}
    kept = {"every_steps": 1, "keep": 99}
    changes = {
        "model.detector": stages,
        "train.epochs": 0.8,
        "checkpoint": kept,
        "train.frozen_stages": 3,
    }
    whole = on_ranks.train(job_for(recipe, "run", **changes), lambda _: None)
    folders = sorted(Path("run/checkpoints").iterdir())
    states = [safetensors.numpy.load_file(next(f.glob("*state.safetensors"))) for f in folders]
    watched = "layer4.0.conv1.weight", "rpn.hidden.conv.weight", "head.first.conv.weight"
    moved = [
        [(states[n][name] != states[n + 1][name]).any() for name in watched] for n in (0, 2, 4, 6)
    ]
    assert np.int32(moved).tolist() == [[1, 1, 0], [1, 0, 1], [0, 1, 0], [0, 0, 1]]
    np.testing.assert_array_equal(states[2][f"spare.{watched[0]}"], states[1][watched[0]])
    assert not any(name.startswith("spare") for name in stored_weights(whole.model))
    for folder in (Path("run/trained"), *folders[3:]):
        shutil.rmtree(folder)
    resumed = on_ranks.train(job_for(recipe, "run", **changes), lambda _: None)
    assert resumed.model.weights_sha256 == whole.model.weights_sha256


@pytest.mark.usefixtures("mindspore_here")
def test_standard_operators_without_a_graph_take_the_same_step(recipe):
    def weights(mode):
        changes = {"cluster.mode": mode, "train": {"epochs": 0.1, "precision": "float32"}}
        return stored_weights(
            on_ranks.train(job_for(recipe, mode, **changes), lambda _: None).model
        )

    in_a_graph, eager = weights("graph"), weights("pynative")
    for name, values in eager.items():
        np.testing.assert_allclose(values, in_a_graph[name], atol=2e-5, err_msg=name)


@pytest.mark.usefixtures("mindspore_here")
def test_objectness_starts_at_the_share_of_positive_anchors(recipe):
    job = job_for(recipe, "run")
    boxes = Boxes(job.settings, PreparedDataset(job.dataset.store, job.dataset.fingerprint))
    batches = boxes.batches(SampleOrder(boxes.samples, 4, seed=0), range(10))
    labels = np.concatenate([anchor_labels for _, _, anchor_labels, *_ in batches])
    share = (labels == POSITIVE).sum() / (labels != UNUSED).sum()
    bias = boxes.build(RunLength(1, 1)).weights()["rpn.output.bias"][:15].reshape(3, 5)
    assert expit(bias[:, 0]) == pytest.approx([share] * 3, rel=0.25)
    assert not bias[:, 1:].any()


def test_it_is_published_gated_started_from_and_used(recipe, prefect_server, capsys, caplog):
    first = train(recipe, epochs=15)
    assert first.promoted and first.metrics["map50"] > 0.8
    report = Path(first.report_url).read_text()
    assert "Precision against recall" in report and "blue box" in report

    # With one more class and a rate that ruins it.
    content = json.loads((file := Path("scenes/annotations/instances_train2017.json")).read_text())
    content["annotations"].append({"image_id": 0, "category_id": 3, "bbox": [1, 1, 20, 20]})
    file.write_text(json.dumps(content))
    worse = train(recipe, epochs=0.5, start_from="champion", overrides={"optimizer.rate.peak": 0.3})
    assert "know 2 of the 3 classes" in caplog.text
    assert not worse.promoted and "behind the best champion" in worse.promotion_reason

    assert main(["models", "compare", "boxes@1", "boxes@2"]) == 0
    assert "Average precision" in capsys.readouterr().out

    pixels, boxes = MADE["val", "v05"]
    with thorflow.load("boxes@champion") as model:
        answer = model.predict(Image.fromarray(pixels).resize((400, 300)))
    assert (answer["width"], answer["height"]) == (400, 300)
    for name, *corners in boxes:
        best = next(box for box in answer["boxes"] if box["label"] == name)
        assert reference.iou(best["box"], 5 * np.array(corners)) > 0.5

    predict = "predict boxes@champion scenes/val2017 --output"
    for line in (
        f"{predict} found.json --draw drawn",
        f"{predict} found.csv",
        "models export boxes@champion boxes.onnx",
    ):
        assert main(line.split()) == 0, capsys.readouterr().err
    coco = COCO("found.json")
    with open("found.csv") as table:
        rows = [row for row in csv.DictReader(table) if row["class"]]
    assert len(coco.imgs) == len(list(Path("drawn").iterdir())) == 32 and len(coco.anns) == len(
        rows
    )
    assert coco.anns[1]["bbox"][:2] == [float(rows[0]["xmin"]), float(rows[0]["ymin"])]

    files = sorted(Path("scenes/val2017").iterdir())
    options = "--keep-unsure=unsure", "--unsure-below=1"
    with endpoint("boxes@champion", first.store, *options, may_trace=False) as client:
        served = ask(client, *map(Path.read_bytes, files)).json()["predictions"]
        assert metrics_of(client)['thorflow_drifted{signal="answers"}'] == 0
        sure = [box for box in served[5]["boxes"] if box["score"] >= 0.5]
        with browser_page() as page:
            page.goto(str(client.base_url))
            page.set_input_files("#files", files[5])
            expect(page.locator(".box")).to_have_count(len(sure), timeout=30_000)
    assert [each["boxes"] for each in served] == [each["boxes"] for each in model.predict(files)]
    assert main(["prepare", "unsure", "--set", "workload=detection"]) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.augmentation.mixup": 1}, "does not take data.augmentation.mixup"),
        ({"model.name": "resnet20"}, "a detector takes .*resnet18"),
        ({"model.detector.schedule": "four_stages"}, "four stages take 12"),
    ],
)
def test_what_a_detector_cannot_do_is_refused(recipe, changes, message):
    with pytest.raises(InputError, match=message):
        load_settings(recipe, changes)
