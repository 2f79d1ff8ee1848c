"""One score in every output, on what a model has not seen, and probabilities that agree.

The tests share one run, on photos whose val folder holds copies of 62 training images.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from prefect import get_client
from prefect.client.schemas.sorting import ArtifactSort
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score

import thorflow
from tests.support import encode, tiny_recipe
from thorflow.cli.main import main
from thorflow.cluster.calls import keep_ranks
from thorflow.data.transforms import evaluation_batch
from thorflow.errors import InputError
from thorflow.flows.evaluate import evaluate
from thorflow.flows.train import train
from thorflow.models.onnx.session import onnx_session
from thorflow.registry.curves import Curves
from thorflow.registry.gate.ancestry import seen_by
from thorflow.registry.runs import Run
from thorflow.registry.trained import open_trained
from thorflow.registry.versions import resolve_model
from thorflow.storage.folder import Folder
from thorflow.workloads.classification.workload import Classification

STORE = "thorflow-store"
UNSEEN, LEAKED, REPEATED = 200, 62, 3
AS_FINETUNE = {
    "data.preprocessing.fit": "squash",
    "model.batch_norm_epsilon": 0.01,
    "model.head_bias": False,
    "model.shortcut": "A",
    "model.outputs": 4,
    "train": {"balanced_loss": "logits", "label_smoothing": 0.1, "epochs": 5, "batch_size": 20},
    "promotion.metric": "macro_recall",
}


def write_parts(folder, count, seed):
    """One in five is cracked, which shows as a tint that the light can mimic."""
    random = np.random.default_rng(seed)
    for number in range(count):
        name = "good" if number % 5 else "cracked"
        tint = np.array([random.normal(25 * (name == "cracked"), 10), 0, 0])
        pixels = (100 + tint + random.integers(-40, 40, (8, 12, 3))).astype(np.uint8)
        Folder(str(folder)).write(f"{name}/{seed}-{number}.png", encode(pixels))


@pytest.fixture(scope="module")
def run(tmp_path_factory, prefect_server):
    with pytest.MonkeyPatch.context() as patch, keep_ranks():
        patch.chdir(tmp_path_factory.mktemp("parts"))
        write_parts("parts/train", 300, seed=1)
        write_parts("unseen", UNSEEN, seed=2)
        shutil.copytree("unseen", "parts/val")
        write_parts("parts/val", LEAKED, seed=1)
        for number in range(1, REPEATED + 1):
            shutil.copy(f"unseen/good/2-{number}.png", f"parts/val/good/again-{number}.png")
        Path("parts.yaml").write_text(tiny_recipe())
        overrides = AS_FINETUNE | {"train.keep_best": True}
        yield train("parts.yaml", "parts", name="parts", overrides=overrides)


@pytest.fixture
def command(run, capsys):
    def answer(line, status=0):
        capsys.readouterr()
        assert main(line.split()) == status
        output, answer.log = capsys.readouterr()
        return json.loads(output) if "--json" in line else output

    return answer


@pytest.fixture(scope="module")
def answers(run):
    return thorflow.load("parts@1", device="CPU").predict("unseen")


def artifacts_with(words, description):
    """Those in Prefect's UI, without Markdown's escapes."""
    with get_client(sync_client=True) as client:
        newest = client.read_artifacts(sort=ArtifactSort.CREATED_DESC)
    texts = [each.data.replace("\\", "") for each in newest if each.description == description]
    return [text for text in texts if words in text]


def truth_of(answers):
    return np.array([Path(each["image"]).parent.name for each in answers])


def column(answers, key):
    return np.array([each[key] for each in answers])


def cracked(answers):
    ranks = [rank for each in answers for rank in each["top"]]
    return np.array([rank["probability"] for rank in ranks if rank["label"] == "cracked"])


def test_every_output_has_the_score_of_the_unseen_photos(run, answers, command):
    recall = balanced_accuracy_score(truth_of(answers), column(answers, "label"))
    assert run.metrics["macro_recall"] == pytest.approx(recall) and 0.7 < recall < 0.97
    assert run.metrics["top1"] == (truth_of(answers) == column(answers, "label")).mean()
    assert (run.val_samples, run.left_out.seen, run.left_out.repeated) == (UNSEEN, LEAKED, REPEATED)

    shown = f"{recall:.2%}"
    assert shown in run.promotion_reason
    (artifact,) = artifacts_with(run.run_id, "Report")
    pages = [Path(run.report_url).read_text(), artifact, command("models show parts@1")]
    assert all(shown in page and f"65 images: {LEAKED} seen in training" in page for page in pages)
    assert "Reliability" in pages[0] and "data:image/svg+xml" in artifact
    assert f"{shown} on {UNSEEN} images, 65 left out" in command("models list parts")
    compared = command("models compare parts@1 parts@1 --json")
    assert compared["metrics"]["macro_recall"]["a"] == run.metrics["macro_recall"]


def test_the_best_epoch_is_chosen_by_that_score(run):
    history = Curves.of(open_trained(Run(run.store, run.name, run.run_id).folder))
    scores = dict(history.validation_curves()["macro_recall"])
    assert scores[run.kept.step] == max(scores.values()) == run.metrics["macro_recall"]


def test_the_gate_judges_the_labels_that_predict_gives(run):
    version = resolve_model("parts@1", STORE)
    seen_samples = seen_by(version, Classification().read_samples)
    labels = column(thorflow.load("parts@1", device="CPU").predict("parts/val"), "label")
    assert sorted(labels) == sorted(
        np.array(version.record.classes)[seen_samples.outputs.astype(int)]
    )


def test_balancing_is_undone_in_the_probabilities_and_kept_in_the_labels(run):
    write_parts("new", 1000, seed=3)
    new = thorflow.load("parts@1", device="CPU").predict("new")
    assert cracked(new).mean() == pytest.approx(0.2, abs=0.04)
    named = column(new, "label") == "cracked"
    assert cracked(new)[~named].max() < 0.201 and 0.199 < cracked(new)[named].min() < 0.3
    assert run.metrics["ece"] < 0.1


def test_evaluate_leaves_out_what_was_trained_on_and_gives_the_run_s_scores(run, command):
    shutil.copytree("parts/train", "unsplit")
    shutil.copytree("unseen", "unsplit", dirs_exist_ok=True)
    scores = command("evaluate parts@1 --data unsplit --json")
    assert (scores["val_samples"], scores["left_out"]) == (UNSEEN, {"seen": 300, "repeated": 0})
    assert scores["metrics"] == pytest.approx(run.metrics, abs=1e-5)
    assert "Left out of the score: 300 images" in command.log
    assert "300 seen in training" in artifacts_with(str(Path("unsplit").absolute()), "Report")[0]
    assert "training" not in artifacts_with(str(Path("unsplit").absolute()), "Dataset")[0].lower()
    with pytest.raises(InputError, match=r"trained on all 300 images .* nothing is left to score"):
        evaluate("parts@1", str(Path("parts/train").absolute()))


def test_a_warm_start_is_not_scored_on_what_its_parent_saw(run, command):
    write_parts("later/train", 40, seed=4)
    write_parts("later/val", 50, seed=1)
    overrides = AS_FINETUNE | {"train.keep_best": True, "train.patience": 1, "train.epochs": 3}
    child = train("parts.yaml", "later", name="child", start_from="parts@1", overrides=overrides)
    assert (child.val_samples, child.left_out.seen, child.metrics) == (0, 50, {})
    assert (child.promoted, child.kept, child.stopped_at_epoch) == (False, None, None)
    assert "none, as no validation images are new" in command("models show child@1")
    assert "50 left out" in command("models list child")
    assert command("models compare parts@1 child@1") and command("predict child@1 later/val")


def test_a_precision_marks_the_rest_as_unsure(run, answers, command):
    result = command("predict parts@1 unseen --precision 0.95 --output sure.csv --json")
    rows = list(csv.DictReader(Path("sure.csv").read_text().splitlines()))
    unsure = column(rows, "unsure") == "True"
    np.testing.assert_array_equal(unsure, column(answers, "probability") < result["threshold"])
    assert 0 < result["unsure"] == unsure.sum() < UNSEEN
    assert result["share"] == pytest.approx(1 - unsure.mean(), abs=0.1)
    assert (truth_of(rows) == column(rows, "label"))[~unsure].mean() >= 0.95
    screen = command("predict parts@1 unseen --precision 0.95")
    assert screen.count("unsure, perhaps") == unsure.sum() and "needs a probability" in command.log

    model = thorflow.load("parts@1", device="CPU")
    assert model.threshold_for(0.95).threshold == result["threshold"]
    np.testing.assert_array_equal(column(model.predict("unseen", precision=0.95), "unsure"), unsure)
    assert "unsure" not in answers[0]
    for precision, message in (("0.9999", "at most 0.9"), ("95", "between 0 and 1")):
        line = f"predict parts@1 unseen --precision {precision} --output no.csv --json"
        assert message in command(line, 2)["error"] and not Path("no.csv").exists()


@pytest.mark.parametrize("kind", ["safetensors", "ckpt"])
def test_an_export_that_is_imported_again_predicts_the_same(answers, command, kind):
    command(f"models export parts@1 parts.{kind}")
    if kind == "safetensors":
        Path("parts.safetensors.json").unlink()
    command(f"models import parts.{kind} --name {kind}")
    first, back = (thorflow.load(f"{name}@1", device="CPU") for name in ("parts", kind))
    again = back.predict("unseen")
    np.testing.assert_allclose(cracked(again), cracked(answers), atol=1e-5)
    np.testing.assert_array_equal(column(again, "label"), column(answers, "label"))
    assert back.threshold_for(0.9) == first.threshold_for(0.9)
    wrong = command(f"models import parts.{kind} --name other --arch resnet18 --json", 2)
    assert "holds a resnet20" in wrong["error"]


def test_an_imported_model_s_score_says_that_it_may_be_too_high(run, command):
    command("models export parts@1 copy.safetensors")
    command("models import copy.safetensors --name copy")
    assert "was trained on is not known" in command("evaluate copy@1 --data unseen")


@pytest.mark.usefixtures("mindspore_here")
@pytest.mark.parametrize("kind", ["onnx", "mindir"])
def test_a_graph_s_logits_are_the_calibrated_ones(answers, command, kind):
    import mindspore as ms
    from PIL import Image

    command(f"models export parts@1 parts.{kind} --batch-size {UNSEEN}")
    images = [np.asarray(Image.open(each["image"])) for each in answers]
    batch = evaluation_batch(images, resolve_model("parts@1", STORE).ref.preprocessing)
    batch = np.ascontiguousarray(batch.transpose(0, 3, 1, 2))
    if kind == "onnx":
        (logits,) = onnx_session(Path("parts.onnx").read_bytes(), 1).run(None, {"images": batch})
    else:
        logits = ms.nn.GraphCell(ms.load("parts.mindir"))(ms.Tensor(batch)).asnumpy()
    about = json.loads(Path(f"parts.{kind}.json").read_text())
    logits = logits[:, :2]
    np.testing.assert_allclose(softmax(logits, axis=1)[:, 0], cracked(answers), atol=1e-4)
    chosen = (logits + about["calibration"]["decision_offsets"]).argmax(1)
    np.testing.assert_array_equal(np.array(about["classes"])[chosen], column(answers, "label"))
