import pytest

from tests.support import tiny_recipe, write_colours
from thorflow.data.prepare import prepare
from thorflow.recipes.load import load_settings
from thorflow.training.jobs import DatasetRef, TrainJob
from thorflow.workloads.on_ranks import train


@pytest.mark.cpu_only
@pytest.mark.usefixtures("mindspore_here")
def test_resuming_with_other_kernels_is_announced(tmp_path, caplog):
    def run(kernels):
        short = {"train.epochs": 1, "checkpoint.every_steps": 1, "cluster.mode": "pynative"}
        settings = load_settings(str(tmp_path / "recipe.yaml"), short, {"cluster.kernels": kernels})
        train(
            TrainJob(settings=settings, dataset=dataset, run_url=f"{tmp_path}/run"), lambda _: None
        )

    (tmp_path / "recipe.yaml").write_text(tiny_recipe())
    write_colours(tmp_path / "images", side=8, train=2, val=1)
    data = prepare(str(tmp_path / "images"), str(tmp_path))
    dataset = DatasetRef(store=str(tmp_path), fingerprint=data.fingerprint)
    run("auto")
    run("auto")
    assert "its weights will differ" not in caplog.text
    run("standard")
    (warning,) = (message for message in caplog.messages if "its weights will differ" in message)
    assert warning.index("the tuned kernels") < warning.index("standard operators")
