"""Sources whose copies once gave a false score, through the whole flow."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks import altered
from tests.data.sides import save
from tests.photos import made_up_photo
from tests.support import tiny_recipe
from thorflow.cluster.calls import keep_ranks
from thorflow.errors import InputError
from thorflow.flows.evaluate import evaluate
from thorflow.flows.train import train

QUICK = {"train.epochs": 10, "train.batch_size": 20, "data.validation_share": 0.3}


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory, prefect_server):
    with pytest.MonkeyPatch.context() as patch, keep_ranks():
        patch.chdir(tmp_path_factory.mktemp("leaks"))
        Path("tiny.yaml").write_text(tiny_recipe())
        yield


def tinted(number):
    """Its class shows in its colour."""
    photo = made_up_photo(number)
    tint = [(230, 20, 20), (20, 20, 230)][number % 2]
    return photo.point([(level + each) // 2 for each in tint for level in range(256)])


def test_labels_that_mean_nothing_score_by_chance_with_four_copies_of_each_photo():
    random = np.random.default_rng(0)
    for number in range(100):
        photo = made_up_photo(number)
        changes = (altered.saved_again, altered.resized, altered.cropped, altered.next_frame)
        copies = {f"{number % 2}/{number}-{n}.jpg": c(photo, random) for n, c in enumerate(changes)}
        save(Path("noise"), copies)
    result = train("tiny.yaml", "noise", name="noise", overrides=QUICK)
    assert result.val_samples == 120 and result.metrics["top1"] < 0.72
    assert not result.promoted


@pytest.fixture(scope="module")
def shop():
    save(Path("shop"), {f"{'ab'[n % 2]}/{n}.png": tinted(n) for n in range(1000, 1200)})
    first = train("tiny.yaml", "shop", name="shop", overrides=QUICK)
    assert first.promoted
    return first


def test_evaluate_leaves_out_copies_of_what_was_trained_on(shop):
    small = {f"{'ab'[n % 2]}/{n}.jpg": tinted(n).resize((100, 75)) for n in range(1000, 1210)}
    save(Path("small"), small, quality=90)
    scores = evaluate("shop@1", str(Path("small").absolute()))
    assert (scores.val_samples, scores.left_out.seen) == (70, 140)


def test_a_warm_start_is_promoted_after_every_file_is_renamed(shop):
    for file in list(Path("shop").glob("*/*")):
        file.rename(file.with_name(f"2026-{file.name}"))
    later = train("tiny.yaml", "shop", name="shop", start_from="champion", overrides=QUICK)
    assert (later.promoted, later.val_samples, later.left_out.seen) == (True, 60, 0)


def test_shifted_labels_with_validation_saved_again_into_training_fail_on_both_counts():
    save(Path("own/train"), {f"{'ab'[n % 2]}/{n}.png": tinted(n) for n in range(2000, 2100)})
    held_out = {f"{'ab'[n % 2]}/{n}.png": tinted(n) for n in range(2100, 2140)}
    save(Path("own/val"), held_out)
    assert train("tiny.yaml", "own", name="own", overrides=QUICK).promoted
    for old, new in ("ac", "ba", "cb"):
        shutil.move(f"own/train/{old}", f"own/train/{new}")
    save(Path("own/train"), held_out, compress_level=1)
    result = train("tiny.yaml", "own", name="own", overrides=QUICK)
    assert (result.promoted, result.val_samples, result.left_out.seen) == (False, 0, 40)
    assert "label" in result.promotion_reason and "validation" in result.promotion_reason
    with pytest.raises(InputError, match="nothing is left to score"):
        evaluate("own@2", str(Path("own").absolute()))


def test_a_table_with_few_combinations_trains():
    random = np.random.default_rng(0)
    rows = [
        f"{plan},{random.choice(['east', 'north', 'west'])},{int(random.random() < chance)}"
        for plan, chance in [("free", 0.1), ("paid", 0.9)] * 200
    ]
    Path("plans.csv").write_text("\n".join(["plan,region,label", *rows]))
    result = train("wide-deep", "plans.csv", name="plans")
    assert result.promoted and result.metrics["auc"] > 0.75
