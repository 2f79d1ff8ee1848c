import shutil
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import Tensor, nn
from mindspore.train.mind_ir_pb2 import ModelProto

from tests.support import write_colours
from thorflow.data.dataset import PreparedDataset
from thorflow.data.prepare import prepare
from thorflow.errors import CorruptError, InputError
from thorflow.models.mindir import with_weights
from thorflow.models.own.dropout import Noise, key_dropout
from thorflow.models.own.network import build_own_network
from thorflow.optim.schedules import RunLength
from thorflow.recipes.load import load_settings
from thorflow.registry.trained import stored_graph, stored_weights
from thorflow.storage.user_source import sources_of
from thorflow.training.inherit import inherit
from thorflow.training.jobs import DatasetRef, TrainJob
from thorflow.workloads.classification.runtime import ClassificationRuntime
from thorflow.workloads.on_ranks import train

pytestmark = pytest.mark.usefixtures("mindspore_here", "documented")

SMALL = {
    "model.args.dropout": 0.5,
    "data.augmentation.mixup": 0.2,
    "optimizer.name": "sgd",
    "train": {"loss": "focal.py:build", "batch_size": 6, "micro_batch": 3, "epochs": 3},
    "checkpoint": {"every_steps": 4, "score_each_epoch": True},
}


def prepared(folder):
    return DatasetRef(store=str(Path.cwd()), fingerprint=prepare(folder, ".").fingerprint)


def test_it_resumes_exactly_and_starts_another_run_by_class_name(caplog):
    write_colours("images", side=8, train=4, val=2)
    settings, folder = load_settings("mine.yaml", SMALL), Path("run").absolute()
    job = TrainJob(
        settings=settings,
        dataset=prepared("images"),
        run_url=str(folder),
        sources=sources_of(settings),
    )
    whole = train(job, lambda _: None).model
    shutil.rmtree(folder / "trained")
    with caplog.at_level("INFO", "thorflow"):
        resumed = train(job, lambda _: None).model
    assert "Continuing from the checkpoint of step 4" in caplog.text
    assert resumed.weights_sha256 == whole.weights_sha256

    for split in ("train", "val"):
        Path(f"images/{split}/blue").rename(f"images/{split}/yellow")
    other = prepared("images")
    objective = ClassificationRuntime().objective(
        settings, PreparedDataset(other.store, other.fingerprint)
    )
    step, parent = objective.build(RunLength(1, 1)), stored_weights(resumed)
    new_row = step.weights()["head.weight"][2].copy()
    inherit(step, objective, resumed)
    assert (step.weights()["head.weight"] == [*parent["head.weight"][1:], new_row]).all()
    assert (step.weights()["features.0.weight"] == parent["features.0.weight"]).all()

    graph = ModelProto.FromString(stored_graph(resumed))
    assert not any(parameter.raw_data for parameter in graph.graph.parameter)
    graph.primitives[0].op_type = "PyExecute"
    with pytest.raises(CorruptError, match="has PyExecute, so it is not run"):
        with_weights(graph.SerializeToString(), parent)

    Path("focal.py").write_text("# On another node.\n" + Path("focal.py").read_text())
    with pytest.raises(InputError, match=r"the source of focal\.py is not what the run began"):
        train(job, lambda _: None)


def test_the_seed_decides_the_first_weights():
    model = load_settings("mine.yaml").model
    first, again, other = (
        build_own_network(model, 3, seed).head.weight.asnumpy() for seed in (0, 0, 1)
    )
    assert (first == again).all() and (first != other).all()


def test_dropout_masks_are_independent_and_follow_the_seed_step_and_rank():
    noise, layers = Noise(), nn.SequentialCell(nn.Dropout(p=0.25), nn.Dropout2d(0.5)).set_train()
    key_dropout(layers, noise)
    ones, dropout = Tensor(np.ones((50, 40, 5, 4), np.float32)), ms.jit(layers[0])

    def mask(*key):
        if key:
            noise.start_step(*key)
        return dropout(ones).asnumpy().ravel().copy()

    masks = [mask(1, 0, 0), mask(), mask(2, 0, 0), mask(1, 1, 0), mask(1, 0, 1)]
    assert (mask(1, 0, 0) == masks[0]).all()
    assert np.unique(masks) == pytest.approx([0, 4 / 3])
    assert np.mean(masks, axis=1) == pytest.approx(1, abs=0.015)
    correlations = np.corrcoef([*masks, np.roll(masks[0], 1), np.roll(masks[0], 16)])
    assert np.abs(correlations - np.eye(7)).max() < 0.02
    channels = layers[1](ones).asnumpy()
    assert (channels == channels[:, :, :1, :1]).all() and abs(channels.mean() - 1) < 0.1
    assert (layers.set_train(False)(ones).asnumpy() == 1).all() and not list(
        layers.get_parameters()
    )


@pytest.mark.parametrize(
    ("file", "before", "after", "message"),
    [
        ("mine.py", "def build(", "def make(", r"mine\.py has no function build"),
        ("mine.py", "def build(", "def build((", r'mine\.py", line 24(.|\n)*SyntaxError'),
        ("mine.py", "return Small(", "Small(", "must return an nn.Cell, not NoneType"),
        ("mine.py", "width, outputs)", "width, 5)", r"shape \(3, 10\), not \(3, 5\)"),
        ("focal.py", ".sum()", ".sum(1)", r"mean loss in the shape \(\), not \(3,\)"),
    ],
)
def test_a_rehearsal_names_what_is_wrong(file, before, after, message):
    Path(file).write_text(Path(file).read_text().replace(before, after))
    with pytest.raises(InputError, match=message):
        ClassificationRuntime().dry_run(load_settings("mine.yaml", SMALL))


def test_randomness_that_does_not_resume_gets_a_warning(caplog):
    source = Path("mine.py").read_text().replace("import nn", "import nn, ops")
    noisy = "features(ops.dropout(images, 0.5, self.training))"
    Path("mine.py").write_text(source.replace("features(images)", noisy))
    ClassificationRuntime().dry_run(load_settings("mine.yaml"))
    assert "random numbers that no checkpoint holds" in caplog.text
