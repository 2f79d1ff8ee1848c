from pathlib import Path

import numpy as np
import pytest

from tests.registry.simulated import Nights
from thorflow.errors import CorruptError, InputError
from thorflow.registry import promotion


def test_the_first_version_must_beat_guessing_or_the_floor(tmp_path):
    assert Nights(tmp_path / "a").promoted(500, 521, 523) == [False, False, True]
    assert Nights(tmp_path / "b", floor=0.8).promoted(799, 800) == [False, True]


def test_small_losses_do_not_add_up_and_a_gain_pays_them_off(tmp_path):
    nights = Nights(tmp_path)
    assert nights.promoted(900, 897, 894, 895, 910, 905, 904) == [1, 1, 0, 1, 1, 1, 0]
    assert nights.champion == 6


@pytest.mark.parametrize("seed", range(4))
def test_a_version_near_the_best_is_promoted_and_none_far_below_it_ever(tmp_path, seed):
    correct = np.random.default_rng(seed).integers(885, 901, 8)
    promoted = np.array(Nights(tmp_path).promoted(*correct))
    behind = np.maximum.accumulate(correct) - correct
    assert promoted[behind <= 5].all()
    assert not promoted[behind > 7].any()


def test_a_class_may_not_pay_for_the_others_gain(tmp_path):
    nights = Nights(tmp_path, class_tolerance=0.02)
    nights.offer(cat=800, dog=800)
    assert nights.offer(cat=900, dog=785).promoted
    verdict = nights.offer(cat=990, dog=770)
    assert not verdict.promoted
    assert "dog 3.0" in verdict.reason


def test_a_champion_that_cannot_be_compared_stays(tmp_path):
    nights = Nights(tmp_path, dropped_classes=("cat", "dog"))
    nights.offer(cat=900, dog=900)
    assert "fewer than two classes in common" in nights.offer(owl=1000, bat=1000).reason
    assert nights.champion == 1


def test_a_rollback_holds_until_it_is_lifted(any_url):
    nights = Nights(any_url)
    nights.promoted(700, 800, 900)
    assert [promotion.roll_back(nights.registry, None, "root").version for _ in "ab"] == [2, 1]
    with pytest.raises(InputError, match="no earlier champion"):
        promotion.roll_back(nights.registry, None, "root")
    assert "--lift" in nights.offer(a=999, b=999).reason
    assert nights.champion == 1
    promotion.lift_hold(nights.registry, "root")
    assert nights.promoted(701) == [True]


def test_a_damaged_version_cannot_be_promoted_by_hand(tmp_path):
    nights = Nights(tmp_path)
    nights.promoted(900, 600)
    Path(nights.registry.version(2).ref.weights_url).write_bytes(b"other")
    with pytest.raises(CorruptError, match="checksum"):
        promotion.promote(nights.registry, 2, "root")
    assert nights.champion == 1


def test_a_damaged_last_move_does_not_undo_a_rollback(tmp_path):
    nights = Nights(tmp_path)
    nights.promoted(800, 900)
    promotion.roll_back(nights.registry, None, "root")
    for move in tmp_path.glob("models/net/aliases/champion/0*.json"):
        move.write_bytes(move.read_bytes()[:50])
    assert nights.champion == 1
    assert "--lift" in nights.offer(a=999, b=999).reason
