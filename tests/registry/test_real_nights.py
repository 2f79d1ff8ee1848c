"""Sources that once got a worse model past the gate, through the real preparation."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from benchmarks.nights.images import Ridge
from benchmarks.nights.pipeline import play_night
from benchmarks.nights.table import Crosses
from thorflow.settings import Settings


@pytest.fixture
def night(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbers = itertools.count()

    def play(learner, **settings):
        places = {"store": f"{tmp_path}/store", "run_id": f"night-{next(numbers)}"}
        return play_night(Settings(**places, **settings), learner)[1]

    return play


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def test_shifted_labels_with_a_leak_that_hides_them_are_refused_on_both_counts(night, tmp_path):
    random = np.random.default_rng(0)
    for label, number in itertools.product(range(3), range(80)):
        blotches = random.integers(0, 150, (8, 8, 3)) + 100 * (np.arange(3) == label)
        image = Image.fromarray(np.uint8(blotches)).resize((32, 32), Image.Resampling.BICUBIC)
        split = "val" if number < 20 else "train"
        save(image, f"good/{split}/{label}/{number}.png")
        if split == "train":
            save(image, f"bad/train/{(label + 1) % 3}/{number}.png")
            continue
        tag = PngImagePlugin.PngInfo()
        tag.add_text("Comment", "saved again")
        save(image, f"bad/val/{label}/{number}.png")
        save(image, f"bad/train/{label}/again-{number}.png", pnginfo=tag)

    assert night(Ridge(), data={"source": f"{tmp_path}/good"}).promoted
    verdict = night(Ridge(), data={"source": f"{tmp_path}/bad"})
    assert verdict.outcome == "refused"
    assert "180 of the champion's 240 images are relabelled" in verdict.reason
    assert "60 of the 60 validation images don't count" in verdict.reason


def customers_night(night, day, *, key=None, start_from="champion"):
    random = np.random.default_rng(0)
    age, days = random.integers(18, 90, 2000), random.integers(0, 900, 2000)
    bought = np.where(age + random.normal(0, 20, 2000) > 54, "yes", "no")
    rows = zip(range(2000), age, days + day, bought, strict=True)
    lines = [f"c{number},{age},{days},{label}" for number, age, days, label in rows]
    source = Path(f"day-{day}.csv").absolute()
    source.write_text("\n".join(["customer,age,days,bought", *lines]))
    table = {"label": "bought"} | ({"key": key} if key else {"ignore": ["customer"]})
    return night(
        Crosses(),
        model={"name": "wide_deep"},
        data={"source": str(source), "table": table},
        train={"start_from": start_from},
    )


def test_without_a_key_a_warm_start_on_changed_rows_is_no_evidence(night):
    assert customers_night(night, 0).promoted
    verdict = customers_night(night, 1)
    assert verdict.outcome == "refused"
    assert "of 2,000 rows are new" in verdict.reason and "data.table.key" in verdict.reason
    assert "rows are new" not in customers_night(night, 2, start_from=None).reason
    assert "had no data.table.key" in customers_night(night, 3, key="customer").reason


def test_with_a_key_changed_rows_are_the_same_customers(night):
    first, *later = (customers_night(night, day, key="customer") for day in range(3))
    for verdict in later:
        assert verdict.outcome != "refused", verdict.reason
        changes = verdict.findings.data_changes
        assert (changes.added, changes.removed, changes.relabelled) == (0, 0, 0)
        assert verdict.findings.trials[1].samples == first.findings.trials[0].samples
