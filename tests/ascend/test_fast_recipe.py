"""`imagenet-fast` through the flow, with a smaller network, and on the CPU in float32."""

import logging
from datetime import UTC, datetime

import pytest

from tests.flows.test_faults import when_logged
from tests.support import device, write_colours
from thorflow.errors import DeadlineError
from thorflow.flows.train import train
from thorflow.tasks.attempt import current_attempt


def test_it_resumes_across_a_change_of_size_on_two_ranks(tmp_path, prefect_server, caplog):
    def reach_the_deadline():
        current_attempt().deadline = datetime.now(UTC)

    write_colours(tmp_path / "images", side=24, train=8, val=12)
    changes = {
        "data.preprocessing.size": 16,
        "data.augmentation.earlier_sizes": [8],
        "train": {"precision": "float32", "epochs": 12, "batch_size": 12},
        "cluster": {"device": device(), "ranks": 2, "kernels": "standard"},
        "checkpoint.every_steps": 2,
    }
    places = {"data_source": f"{tmp_path}/images", "store": f"{tmp_path}/store", "run_id": "one"}
    caplog.set_level(logging.INFO, "thorflow")
    with when_logged("Training 1/", reach_the_deadline), pytest.raises(DeadlineError):
        train("imagenet-fast", **places, model_name="resnet20", overrides=changes)
    summary = train("imagenet-fast", **places, model_name="resnet20", overrides=changes)
    assert "Continuing from the checkpoint" in caplog.text
    assert summary.steps == 24 and summary.metrics["loss"] < 1.1
