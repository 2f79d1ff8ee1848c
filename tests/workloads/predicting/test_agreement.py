"""The CPU's predictors against MindSpore, which evaluates, and predicts on other devices."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.special import log_softmax

import thorflow
from tests.workloads.predicting.models import CLASSES, chances, photo, publish, resnet_weights
from tests.workloads.tabular.made_up import HEADER, as_text, people, prepared
from thorflow.cli.main import main
from thorflow.data.transforms import evaluation_batch
from thorflow.errors import InputError
from thorflow.layers.standard import Layers
from thorflow.models.families.resnet import network as resnet
from thorflow.models.family import build_network
from thorflow.records.model import ModelSpec
from thorflow.registry.trained import stored_weights
from thorflow.settings import Execution, ModelSettings, Preprocessing
from thorflow.storage.folder import Folder
from thorflow.training.jobs import PredictJob
from thorflow.workloads import on_ranks
from thorflow.workloads.classification.classifier import Classifier
from thorflow.workloads.predicting import loading, rank

pytestmark = pytest.mark.usefixtures("mindspore_here")
SHALLOW = {
    "resnet20": resnet.Architecture(resnet.BasicBlock, (1, 2, 1), True),
    "resnet18": resnet.Architecture(resnet.BasicBlock, (1, 1, 1, 1)),
    "resnet50": resnet.Architecture(resnet.Bottleneck, (2, 1, 1, 1)),
}
MANUAL = Path(__file__).parents[3] / "docs/predict.md"
PHOTOS = [photo(seed) for seed in range(3)]


def publish_resnet(store, monkeypatch, name, shortcut, published="net", **preprocessing):
    """With spare outputs, and an odd size, at which a stride's rounding shows."""
    monkeypatch.setitem(resnet.DESIGNS, name, SHALLOW[name])
    model = ModelSettings(name=name, shortcut=shortcut, outputs=len(CLASSES) + 2)
    shapes = {p.name: p.shape for p in build_network(model, 2, Layers()).get_parameters()}
    how = Preprocessing(size=37, **preprocessing)
    spec = ModelSpec(model=model, classes=CLASSES, preprocessing=how)
    return publish(store, published, spec, resnet_weights(shapes)).ref


@pytest.fixture
def pretend_ascend(monkeypatch):
    """Jobs for that device are done by MindSpore here. Returns a list that gains their plans."""
    plans = []

    def predict(plan, job):
        plans.append(plan)
        return on_ranks.predict_json(PredictJob.model_dump(job))

    monkeypatch.setattr(loading, "choose_device", lambda wanted: wanted)
    monkeypatch.setattr(rank, "plan_cluster", lambda settings: settings.device)
    monkeypatch.setattr(rank.jobs, "predict", predict)
    return plans


@pytest.mark.parametrize("shortcut", "ABC")
@pytest.mark.parametrize("name", SHALLOW)
def test_a_resnet_gives_the_evaluation_s_probabilities(tmp_path, monkeypatch, name, shortcut):
    model = publish_resnet(tmp_path / "store", monkeypatch, name, shortcut)
    classifier = Classifier(model, len(PHOTOS), "standard", Execution(mode="pynative"))
    classifier.load(stored_weights(model))
    expected = log_softmax(classifier.logits(evaluation_batch(PHOTOS, model.preprocessing)), axis=1)
    assert np.ptp(expected, axis=0).max() > 0.01

    predictions = thorflow.load("net@1", tmp_path / "store", "CPU").predict(PHOTOS, top=100)
    ours = [[chances(each)[label] for label in CLASSES] for each in predictions]
    np.testing.assert_allclose(np.log(ours), expected, atol=1e-4)


def test_another_device_classifies_images_through_mindspore(tmp_path, monkeypatch, pretend_ascend):
    publish_resnet(tmp_path / "store", monkeypatch, "resnet20", "B")
    with thorflow.load("net@1", tmp_path / "store", "Ascend") as model:
        theirs = model.predict(PHOTOS)
    ours = thorflow.load("net@1", tmp_path / "store", "CPU").predict(PHOTOS)
    assert pretend_ascend == ["Ascend"]
    assert list(map(chances, theirs)) == [pytest.approx(chances(each), abs=1e-5) for each in ours]


@pytest.fixture
def table(tmp_path):
    """Published as net@1, with the rows of t.csv."""
    rows, random = list(people(1100)), np.random.default_rng(0)
    columns = prepared(tmp_path, as_text([HEADER, *rows]))[1]
    model = ModelSettings(name="wide_deep")
    signature = {"rows": 1031, "width": 4, "hidden": (8, 5)}
    shapes = {"wide.table": (1031, 1), "wide.bias": (1,), "deep.table": (1031, 4)}
    for index, shape in enumerate([(8, 3 * 4 + 5), (5, 8), (1, 5)]):
        shapes |= {f"deep.layers.{index}.weight": shape, f"deep.layers.{index}.bias": shape[:1]}
    spec = ModelSpec(
        workload="tabular",
        model=model,
        classes=("no", "yes"),
        columns=columns.model_dump(),
        signature=signature,
    )
    weights = {name: random.normal(0, 0.5, shape) for name, shape in shapes.items()}
    publish(tmp_path / "store", "net", spec, weights)
    return rows


def yes(predictions):
    return [chances(each)["yes"] for each in predictions]


def test_a_table_gets_mindspore_s_probabilities(tmp_path, table, pretend_ascend):
    ours, theirs = (
        yes(thorflow.load("net@1", tmp_path / "store", device).predict(tmp_path / "t.csv"))
        for device in ("CPU", "Ascend")
    )
    assert pretend_ascend == ["Ascend"]
    assert len(ours) == len(table) and np.ptp(ours) > 0.3
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_dictionaries_are_read_as_a_file_s_rows_are(tmp_path, table):
    model = thorflow.load("net@1", tmp_path / "store", "CPU")
    expected = pytest.approx(yes(model.predict(tmp_path / "t.csv")), abs=1e-6)
    texts = [dict(zip(HEADER, row, strict=True)) for row in table]
    typed = [
        {"Town": town, "spent": float(spent or "nan"), "age": np.int64(age)}
        for age, town, spent, _ in table
    ]
    assert yes(model.predict(texts)) == expected
    assert yes(model.predict(typed)) == expected
    assert model.predict(typed[0])["label"] == model.predict(texts)[0]["label"]

    nothing = dict.fromkeys(HEADER)
    assert len(model.predict([nothing, nothing | {"town": "Total"}, nothing])) == 3
    with pytest.raises(InputError, match="lacks spent"):
        model.predict({"age": 3, "town": "Oslo"})
    with pytest.raises(InputError, match="given rows, row 2: age is 'old'"):
        model.predict([texts[0], texts[1] | {"age": "old"}])


@pytest.mark.parametrize("preprocessing", [{"crop_share": 0.8}])
def test_the_manual_s_lines_and_its_onnx_lines_agree(tmp_path, monkeypatch, preprocessing):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(rank.jobs, "export", lambda job: on_ranks.export_json(job.model_dump()))
    publish_resnet(
        tmp_path / "thorflow-store", monkeypatch, "resnet20", "B", "pets", **preprocessing
    )
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(photo(0, 60, 91)).save("cat.jpg", exif=exif)
    Folder("new-photos").write("a.jpg", Path("cat.jpg").read_bytes())
    assert main(["models", "promote", "pets@1"]) == 0
    assert main(["models", "export", "pets@champion", "pets.onnx"]) == 0

    ours, theirs = {}, {}
    with_thorflow, _, without = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    exec(with_thorflow, ours)
    exec(without, theirs)
    expected = chances(ours["model"].predict("cat.jpg", top=len(CLASSES)))
    assert theirs["probabilities"] == pytest.approx(expected, rel=1e-4)
    assert ours["answer"]["label"] == ours["each"]["label"] == theirs["label"]
    assert theirs["label"] == max(expected, key=expected.get)
