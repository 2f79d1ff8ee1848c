"""Several classes, a number, and a table with many classes: from the source to an endpoint."""

import csv
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import thorflow
from tests import hub
from tests.endpoint.running import ask, endpoint, metrics_of
from tests.support import encode
from thorflow.cli.main import main
from thorflow.errors import InputError
from thorflow.flows.train import train

PRETRAINED = {"train.start_from": "hf:timm/resnet18.a1_in1k"}
SMALL = {"model.wide_deep": {"rows": 4096, "width": 4, "hidden": [32]}, "data.table.label": "y"}
CHANNELS = ("red", "green", "blue")


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch, prefect_server):
    hub.use_cache(monkeypatch, tmp_path / "hub")
    hub.put(tmp_path / "hub", "timm/resnet18.a1_in1k", hub.resnet18(), config=hub.TIMM)
    monkeypatch.chdir(tmp_path)


def write_table(name, head, rows):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows([head, *rows])


def write_images(levels):
    random = np.random.default_rng(0)
    Path("photos").mkdir()
    files = [f"photos/{number}.png" for number in range(len(levels))]
    for file, level in zip(files, levels, strict=True):
        Path(file).write_bytes(encode((level + random.integers(0, 60, (32, 32, 3))).astype("u1")))
    return files


def sides(count):
    return ["train"] * (count - 60) + ["val"] * 60


def round_trip(name, files):
    assert main(["models", "export", f"{name}@1", "out.safetensors"]) == 0
    assert main(["models", "import", "out.safetensors", "--name", "again"]) == 0
    return thorflow.load("again@1").predict(files)


def test_several_classes():
    flags = np.random.default_rng(1).random((160, 3)) < 0.4
    files = write_images(150 * flags)
    rows = zip(files, *flags.T.astype(int), sides(160), strict=True)
    write_table("labels.csv", ["file", *CHANNELS, "split"], rows)
    run = train("finetune", data_source="labels.csv", overrides=PRETRAINED)

    answers = thorflow.load("finetune@champion").predict(files[100:])
    named = [[name in each["labels"] for name in CHANNELS] for each in answers]
    assert (run.workload, run.outcome) == ("multilabel", "promoted")
    assert run.metrics["macro_f1"] > 0.9
    truth = metrics.f1_score(flags[100:], named, average="macro")
    assert run.metrics["macro_f1"] == pytest.approx(truth, abs=0.03)
    assert "threshold" in Path(run.report_url).read_text()
    for again, first in zip(round_trip("finetune", files[100:]), answers, strict=True):
        assert again["probabilities"] == pytest.approx(first["probabilities"], abs=1e-4)

    options = "--keep-unsure=unsure", "--unsure-below=1"
    with endpoint("finetune@champion", run.store, *options, may_trace=False) as client:
        served = ask(client, *(Path(file).read_bytes() for file in files[100:])).json()
        assert metrics_of(client)['thorflow_drifted{signal="answers"}'] == 0
    assert [each["labels"] for each in served["predictions"]] == [a["labels"] for a in answers]
    with open("unsure/labels.csv") as file:
        listed = {row["image"] for row in csv.DictReader(file)}
    assert listed == {file.name for file in Path("unsure").glob("*.png")} != set()


def test_a_number_for_an_image():
    amounts = np.random.default_rng(1).uniform(0, 180, 160).round(2)
    files = write_images(amounts)
    write_table(
        "labels.csv", ["file", "amount", "split"], zip(files, amounts, sides(160), strict=True)
    )
    run = train(
        "finetune", data_source="labels.csv", overrides=PRETRAINED | {"data.target": "number"}
    )

    answers = thorflow.load("finetune@champion").predict(files[100:])
    values = [each["value"] for each in answers]
    assert run.metrics["mae"] == pytest.approx(
        metrics.mean_absolute_error(amounts[100:], values), 1e-3
    )
    assert run.metrics["r2"] == pytest.approx(metrics.r2_score(amounts[100:], values), 1e-3)
    assert run.metrics["r2"] > 0.7
    inside = [
        a["low"] <= truth <= a["high"] for a, truth in zip(answers, amounts[100:], strict=True)
    ]
    assert 0.85 < np.mean(inside) < 0.97
    assert [each["value"] for each in round_trip("finetune", files[100:])] == pytest.approx(
        values, abs=0.01
    )


def write_rows(label):
    random = np.random.default_rng(0)
    sizes = random.uniform(-10, 10, 900).round(3)
    towns = random.choice(["Leeds", "York"], 900)
    labels = [
        label(size + 4 * (town == "York") + random.normal(0, 0.3))
        for size, town in zip(sizes, towns, strict=True)
    ]
    rows = list(zip(sizes, towns, labels, strict=True))
    write_table("rows.csv", ["size", "town", "y"], rows[:600])
    write_table("new.csv", ["size", "town"], [row[:2] for row in rows[600:]])
    return labels[600:]


def test_a_table_with_three_classes():
    truth = write_rows(lambda value: ["low", "middle", "high"][np.digitize(value, (-2, 5))])
    run = train("wide-deep", data_source="rows.csv", overrides=SMALL)
    answers = thorflow.load("wide-deep@champion").predict("new.csv")
    assert run.metrics["top1"] > 0.8
    assert metrics.accuracy_score(truth, [each["label"] for each in answers]) > 0.85

    options = "--keep-unsure=unsure", "--unsure-below=1", "--keep-most=40"
    with endpoint("wide-deep@champion", run.store, *options, may_trace=False) as client:
        table = ask(client, Path("new.csv").read_bytes(), name="new.csv").json()["predictions"]
        assert table == answers
        assert metrics_of(client)['thorflow_drifted{signal="answers"}'] == 0
        rows = client.post("/predict", json=[{"size": 9.5, "town": "York"}] * 1000).json()
        assert rows["predictions"][0]["label"] == "high"
        assert metrics_of(client)['thorflow_drifted{signal="answers"}'] == 1
        assert "lacks town" in client.post("/predict", json={"size": 1}).json()["error"]
        assert client.post("/predict", json=["new.csv"]).status_code == 400
        bad = ask(client, b"size,town\n1,York\nlarge,York\n", name="../odd.csv").json()["error"]
        assert bad.startswith("../odd.csv, line 3")
    kept = thorflow.load("wide-deep@champion").predict("unsure/rows.csv")
    assert [each["probability"] for each in kept] == pytest.approx(
        [each["probability"] for each in answers[:40]], abs=1e-5
    )


def test_a_table_with_a_number():
    truth = write_rows(lambda value: round(1000 + 50 * value, 2))
    run = train("wide-deep", data_source="rows.csv", overrides=SMALL)
    answers = thorflow.load("wide-deep@champion").predict("new.csv")
    assert run.workload == "tabular-regression"
    assert metrics.r2_score(truth, [each["value"] for each in answers]) > 0.9
    assert np.mean([a["low"] <= t <= a["high"] for a, t in zip(answers, truth, strict=True)]) > 0.8
    write_table("mistyped.csv", ["size", "town"], [(9e9, "York"), (-9e9, "Leeds")])
    for answer in thorflow.load("wide-deep@champion").predict("mistyped.csv"):
        assert 450 < answer["value"] < 1750
    assert (
        train("wide-deep", data_source="rows.csv", overrides=SMALL, start_from="champion").version
        == 2
    )


def test_grades_could_be_classes_or_numbers():
    write_rows(lambda value: int(np.digitize(value, (-5, 0, 5, 9))))
    with pytest.raises(InputError, match=r"data\.target"):
        train("wide-deep", data_source="rows.csv", overrides=SMALL)
