"""The examples of docs/own-network.md, through the flow and the commands."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

import thorflow
from tests.support import device, is_alive, ranks_of
from thorflow.cli.main import main
from thorflow.errors import InputError
from thorflow.flows.train import train
from thorflow.models.onnx.graphs import NotExportable
from thorflow.recipes.load import load_settings
from thorflow.records.calibration import Calibration
from thorflow.registry.lineage import repeated_run
from thorflow.registry.versions import resolve_model

FOCAL = {"train.loss": "focal.py:build", "train.loss_args.gamma": 1}


@pytest.mark.long
def test_a_version_outlives_its_source(documented, prefect_server, caplog, capsys, monkeypatch):
    run = {"run_id": "first", "ranks": 2, "device": device(), "overrides": FOCAL}
    first = train("mine.yaml", **run)
    assert first.promoted and first.metrics["top1"] > 0.85
    assert "random numbers" not in caplog.text
    settings = load_settings("mine.yaml", FOCAL)
    fingerprint = resolve_model("mine@1", first.store).record.dataset.fingerprint
    assert repeated_run(settings, fingerprint).id == "first"

    source = Path("mine.py").read_text()
    Path("mine.py").write_text(source.replace("nn.ReLU()", "nn.Sigmoid()"))
    assert repeated_run(settings, fingerprint) is None
    with pytest.raises(InputError, match=r"can't be continued.*the source of mine\.py\."):
        train("mine.yaml", **run)

    # The champion is scored again for other data, with the layers that it was trained with.
    Path("mine.py").unlink()
    Path("other.py").write_text(source.replace("nn.ReLU()", "nn.Sigmoid()"))
    digits = Path(first.store, "builtin/digits")
    image = next(digits.glob("val/3/*.png"))
    Image.open(image).rotate(10).save(digits / "val/3/new.png")
    changes = {"model_name": "other.py:build", "epochs": 0.5, "data_source": str(digits)}
    second = train("mine.yaml", device=device(), **changes)
    assert "Evaluating the champion" in caplog.text
    assert not second.promoted and "behind" in second.promotion_reason, second.promotion_reason

    capsys.readouterr()
    assert main(["predict", "mine@champion", str(image), "--json"]) == 0
    (prediction,) = json.loads(capsys.readouterr().out)["predictions"]
    assert prediction["label"] == "3"

    def refuse(*_):
        raise NotExportable

    # So far it ran in ONNX Runtime. A network that can't runs in a rank.
    predictor = "thorflow.workloads.classification.predictor"
    monkeypatch.setattr(f"{predictor}.published_graph", lambda *_: None)
    monkeypatch.setattr(f"{predictor}.onnx_graph", refuse)
    with thorflow.load("mine@champion", device=device()) as model:
        # The thread that starts its rank ends, and the version goes, before the second call.
        with ThreadPoolExecutor(1) as thread:
            shutil.rmtree(Path(first.store, "models"))
            alone = thread.submit(model.predict, Image.open(image)).result()
        several = model.predict([image, np.asarray(Image.open(image))])
        (rank,) = ranks_of(psutil.Process())
    assert not is_alive(rank)
    chances = [each["probability"] for each in (alone, *several)]
    assert chances == pytest.approx([prediction["probability"]] * 3, abs=1e-5)


def test_a_mistake_shows_its_traceback_once_before_any_data(documented, prefect_server, caplog):
    Path("mine.py").write_text(Path("mine.py").read_text().replace("self.head(", "self.haed("))
    with pytest.raises(InputError, match=r'mine\.py", line 21, in construct(.|\n)*haed') as raised:
        train("mine.yaml", device=device())
    assert "thorflow/" not in str(raised.value)
    assert "Retry" not in caplog.text
    assert not Path("thorflow-store/datasets").exists()


@pytest.mark.usefixtures("mindspore_here")
def test_a_checkpoint_is_imported_and_exported_as_a_graph(documented, capsys):
    import mindspore as ms

    from thorflow.models.own.network import build_own_network
    from thorflow.training.jobs import ExportJob
    from thorflow.workloads.on_ranks import export_json

    network = build_own_network(load_settings("mine.yaml", {"model.args.width": 4}).model, 7)
    ms.save_checkpoint(network, "given.ckpt")
    images = ms.Tensor(np.random.default_rng(0).standard_normal((5, 3, 8, 8), np.float32))
    expected = network.set_train(False)(images).asnumpy()
    line = "models import given.ckpt --name mine --arch mine.py:build --json"
    settings = "--set model.args.width=4 --set data.preprocessing.size=8"
    assert main([*line.split(), *settings.split()]) == 0
    assert json.loads(capsys.readouterr().out)["classes"] == 7

    Path("mine.py").unlink()
    model = resolve_model("mine@latest", "thorflow-store").ref
    for kind in ("mindir", "onnx", "ckpt", "safetensors"):
        job = ExportJob(model=model, format=kind, batch_size=1, output=f"out.{kind}")
        assert export_json(job.model_dump()) < 1e-5
    exported = ms.nn.GraphCell(ms.load("out.mindir"))
    np.testing.assert_allclose(exported(images).asnumpy(), expected, atol=1e-5)
    assert ms.load_param_into_net(network, ms.load_checkpoint("out.ckpt")) == ([], [])

    calibration = Calibration(scale=30, offsets=range(7), decision_offsets=(0,) * 7)
    model = model.model_copy(update={"calibration": calibration})
    job = ExportJob(model=model, format="mindir", batch_size=1, output="calibrated.mindir")
    assert export_json(job.model_dump()) < 1e-4
    logits = ms.nn.GraphCell(ms.load("calibrated.mindir"))(images).asnumpy()
    np.testing.assert_allclose(logits, 30 * expected + np.arange(7), atol=1e-3)
    export_json(job.model_dump() | {"format": "ckpt", "output": "calibrated.ckpt"})
    ms.load_param_into_net(network, ms.load_checkpoint("calibrated.ckpt"))
    np.testing.assert_allclose(network(images).asnumpy(), logits, atol=1e-3)
