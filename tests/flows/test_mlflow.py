import logging
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import thorflow
from tests.s3 import listens
from tests.support import wait_for
from thorflow.cluster.plan import free_port
from thorflow.flows.train import train


@pytest.fixture
def server(tmp_path, monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{port}")
    command = [sys.executable, "-m", "mlflow", "server", f"--port={port}", "--workers=1"]
    processes = []

    def start():
        processes.append(subprocess.Popen(command, cwd=tmp_path, start_new_session=True))
        wait_for(lambda: listens("127.0.0.1", port), 180)

    yield start
    for process in processes:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_a_night_outlasts_its_server_and_a_retry_logs_it_once(recipe, server, tmp_path, caplog):
    caplog.set_level(logging.INFO, "thorflow")
    summary = train(recipe, run_id="night")
    assert summary.promoted
    assert "MLflow did not take the run" in caplog.text and "secret" not in caplog.text

    server()
    for _ in range(2):
        assert train(recipe, run_id="night") == summary
    import mlflow

    (run,) = mlflow.search_runs(experiment_names=["colours"], output_format="list")
    client = mlflow.MlflowClient()
    assert (run.info.run_name, run.data.tags["thorflow.outcome"]) == ("colours@1", "promoted")
    assert run.data.params["optimizer.rate.peak"] == "0.02"
    assert run.data.metrics["top1"] == summary.metrics["top1"]
    assert len(client.get_metric_history(run.info.run_id, "train/loss")) == summary.steps
    report = client.download_artifacts(run.info.run_id, "report.html", str(tmp_path))
    assert Path(report).read_bytes() == Path(summary.report_url).read_bytes()

    files = sorted(map(str, tmp_path.glob("images/val/*/000.png")))
    expected = thorflow.load(summary.model_url).predict(files)
    shutil.rmtree(summary.store)
    model = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
    assert model.predict(files).to_dict("records") == expected
