import json

import pytest

from tests.registry.nightly import night
from tests.support import made_by, scores_of, stored_model, write_colours
from thorflow.cli.main import main
from thorflow.records.model import StoredFile
from thorflow.registry.versions import Registry
from thorflow.settings import Preprocessing


@pytest.fixture
def compare(tmp_path, capsys):
    def answer(line, status=0):
        capsys.readouterr()
        assert main(["models", "compare", *line.split(), "--store", f"{tmp_path}/store"]) == status
        output, error = capsys.readouterr()
        return json.loads(output) if "--json" in line else " ".join((output + error).split())

    return answer


def test_it_shows_the_settings_and_data_that_differ_across_names(tmp_path, compare):
    store, source = f"{tmp_path}/store", tmp_path / "images"
    write_colours(source, side=8, train=3, val=2)
    night(store, str(source), "a")
    (source / "train/red/000.png").rename(source / "train/blue/moved.png")
    (source / "val/green/000.png").unlink()
    night(store, str(source), "b", name="other")

    result = compare("net@1 other --json")
    assert result["settings"] == {"name": {"a": "net", "b": "other"}}
    assert result["data"]["same_validation"] is False
    counts = {"blue": {"a": 5, "b": 6}, "green": {"a": 5, "b": 4}, "red": {"a": 5, "b": 4}}
    changes = {"added": 0, "removed": 1, "relabelled": 1, "per_class": counts}
    assert result["data"]["changes"] == changes
    text = compare("net@1 other")
    assert "scored on different data" in text and "Class blue 5 6 +1" in text
    assert "Settings The same" in compare("net net@latest")
    assert "There is no net@7" in compare("net@1 net@7", status=2)


def test_it_shows_scores_and_says_what_it_cannot_know(tmp_path, compare):
    store = f"{tmp_path}/store"
    registry, model = Registry(store, "net"), stored_model(store, b"weights")
    for run_id, red in (("a", 0), ("b", 600)):
        registry.publish(run_id, model, made_by(scores_of(blue=900, red=red), "pruned"))
    imported = {"dataset": None, "imported": StoredFile(url="/weights.ckpt", sha256="")}
    other = {"classes": ("blue", "pink"), "preprocessing": Preprocessing(size=32)}
    origin = made_by(None, "").model_copy(update=imported)
    registry.publish("c", model.model_copy(update=other), origin)

    text = compare("net@1 net@2")
    assert "Top-1 45.00% 75.00% +30.00 points" in text and "Top-5" not in text
    assert "Recall net@1 net@2 red 0.0% 60.0% +60.00 points" in text
    assert "Their samples can't be compared" in text
    assert compare("net@2 net@3 --json")["metrics"]["top1"] == {"a": 0.75, "b": None}
    text = compare("net@2 net@3")
    for line in (
        "net@3 was imported, and has no scores",
        "data.preprocessing.size 16 32",
        "Only net@2 has green, red. Only net@3 has pink.",
        "First weights new imported from /weights.ckpt",
    ):
        assert line in text
