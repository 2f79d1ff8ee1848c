import os
import subprocess
import sys

import pytest
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate

from thorflow.errors import InputError
from thorflow.flows.train import train


def test_the_definitions_deploy(prefect_server, pytestconfig):
    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name="thorflow", type="process"))
        deploy = ["--no-prompt", "deploy", "--prefect-file", "deployments/prefect.yaml", "--all"]
        subprocess.run(
            [sys.executable, "-m", "prefect", *deploy],
            cwd=pytestconfig.rootpath,
            env=os.environ | {"PREFECT_API_URL": prefect_server},
            check=True,
        )
        training = client.read_deployment_by_name("train/on-demand")
        evaluation = client.read_deployment_by_name("evaluate/on-demand")
    assert training.parameters == {"recipe": "demo"}
    assert "fractional" in training.parameter_openapi_schema["properties"]["epochs"]["description"]
    assert evaluation.parameter_openapi_schema["required"] == ["model", "data_source"]


def test_parameters_win_over_overrides_and_are_checked_before_any_work(prefect_server, tmp_path):
    overrides = {"cluster.ranks": 2, "train.batch_size": 16}
    with pytest.raises(InputError, match=r"ranks \(3\) must divide train.batch_size \(16\)"):
        train("demo", store=str(tmp_path), run_id=7, ranks=3, overrides=overrides)
    assert not os.listdir(tmp_path)
