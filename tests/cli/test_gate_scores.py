"""`models list` and `compare` show the score that the gate goes by."""

import json

import pytest

from tests.registry.simulated import Nights, knows, photos
from thorflow.cli.main import main

TRAIN = photos(("cat", "owl"), range(1000, 1100))
VAL = photos(("cat",), range(900)) | photos(("owl",), range(100))


def finds(cats, owls):
    return lambda name, number: knows(owls if name == "owl" else cats)(name, number)


@pytest.fixture
def models(tmp_path, capsys):
    """The refused version has the better top-1. It was also trained on 100 validation cats."""
    nights = Nights(tmp_path)
    nights.night(TRAIN, VAL, finds(0.94, 0.9))
    nights.rules = nights.rules.model_copy(update={"metric": "macro_recall"})
    leaked = TRAIN | photos(("cat",), range(100))
    assert nights.night(leaked, VAL, finds(1, 0.5)).outcome == "refused"

    def command(line):
        assert main(["models", *line.split(), "--store", str(tmp_path)]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in line else " ".join(output.split())

    return command


def test_a_refused_version_does_not_look_better_than_the_champion(models):
    text = models("list")
    assert "Macro recall 92.00% on 1,000 images champion" in text
    assert "Macro recall 75.00% on 900 images" in text and "Top-1" not in text
    scores = [version["score"] for version in models("list --json")["versions"]]
    assert [score["value"] for score in scores] == pytest.approx([0.92, 0.75])


def test_compare_begins_with_it_and_pairs_the_samples_that_neither_has_seen(models):
    text = models("compare net@1 net@2")
    assert text.startswith("At the gate net@1 net@2 Macro recall 92.00% 75.00%")
    assert "On the 900 that they share, the second gains -17.00 points (-2" in text
    assert "noise" not in text
    assert models("compare net@2 net@1 --json")["paired"]["gain"]["value"] == pytest.approx(0.17)
