"""The gate's three outcomes, on models whose true scores are known."""

import zlib

import numpy as np
import pytest

from tests.registry.simulated import Nights, photos
from thorflow.records.run import Publication
from thorflow.storage.folder import Folder
from thorflow.storage.formats import stage_format

CLASSES = ("cat", "dog")
TRAIN = photos(CLASSES, range(100_000, 100_100))
_DIFFICULTY = {name: np.random.default_rng(ord(name[0])).random(20_000) for name in CLASSES}


def trained(skill, seed, shaky=0.3):
    """Right on `skill` of all photos. On the share `shaky` of them, the seed decides."""
    draws = {
        name: np.random.default_rng([seed, zlib.crc32(name.encode())]).random((2, 20_000))
        for name in CLASSES
    }

    def answer(name, number):
        own, coin = draws[name][:, number]
        return name if (own if coin < shaky else _DIFFICULTY[name][number]) < skill else None

    return answer


def validation(count):
    return photos(CLASSES, range(count // 2))


def test_the_seed_alone_raises_no_alarm_on_a_hundred_photos(tmp_path):
    nights = Nights(tmp_path, metric="macro_recall")
    verdicts = [nights.night(TRAIN, validation(104), trained(0.76, seed)) for seed in range(30)]
    assert np.ptp([verdict.findings.trials[0].candidate.value for verdict in verdicts]) > 0.06
    outcomes = [verdict.outcome for verdict in verdicts]
    assert outcomes.count("refused") <= 1 and outcomes.count("too_close") > 20
    close = verdicts[outcomes.index("too_close")]
    assert close.reason.startswith("It is too close to call: Macro recall is")
    assert f"About {close.samples_needed:,} more validation images would settle it." in close.reason
    assert "promote" not in close.reason and "labels" not in close.reason


@pytest.mark.parametrize(("skill", "outcome"), [(0.9, "promoted"), (0.6, "refused")])
def test_a_clear_difference_is_decided_on_little_data(tmp_path, skill, outcome):
    nights = Nights(tmp_path)
    nights.night(TRAIN, validation(200), trained(0.76, 0))
    verdict = nights.night(TRAIN, validation(200), trained(skill, 1))
    assert (verdict.outcome, verdict.samples_needed) == (outcome, None)


@pytest.mark.parametrize(("lost", "gained", "outcome"), [(8, 4, "refused"), (6, 6, "promoted")])
def test_as_many_more_samples_as_it_asks_for_settle_it(tmp_path, lost, gained, outcome):
    def night(count):
        nights = Nights(tmp_path / str(count))
        val = validation(count)
        nights.night(TRAIN, val, lambda name, n: name if n * 37 % 100 >= gained else None)
        return nights.night(TRAIN, val, lambda name, n: name if n * 37 % 100 < 100 - lost else None)

    first = night(200)
    assert first.outcome == "too_close"
    assert night(200 + round(0.5 * first.samples_needed)).outcome == "too_close"
    assert night(200 + round(1.5 * first.samples_needed)).outcome == outcome


def test_a_model_that_is_three_points_worse_is_not_promoted_however_often_it_tries(tmp_path):
    nights = Nights(tmp_path)
    nights.night(TRAIN, validation(1000), trained(0.8, 0))
    for seed in range(1, 25):
        nights.night(TRAIN, validation(1000), trained(0.77, seed))
    assert nights.champion == 1


def test_a_slow_decay_stops_within_two_points_and_ends_in_an_alarm(tmp_path):
    nights = Nights(tmp_path)
    skills = 0.9 - 0.003 * np.arange(20)
    for seed, skill in enumerate(skills):
        verdict = nights.night(TRAIN, validation(3000), trained(skill, seed, shaky=0.1))
    assert skills[nights.champion - 1] > 0.88
    assert verdict.outcome == "refused"


def test_the_luckiest_of_many_neither_locks_out_its_equals_nor_makes_them_alarms(tmp_path):
    val = validation(2000)
    models = [trained(0.8, seed) for seed in range(50)]
    luckiest = max(models[:30], key=lambda model: sum(bool(model(*photo)) for photo in val))
    nights = Nights(tmp_path)
    for model in (*[models[0]] * 9, luckiest):
        nights.night(TRAIN, val, model)
    assert nights.champion == 10
    verdicts = [nights.night(TRAIN, val, model) for model in models[30:]]
    assert verdicts[0].findings.trials[1].luck > 0.004
    assert [verdict.outcome for verdict in verdicts].count("refused") <= 2
    assert nights.champion > 10


def test_a_champion_has_no_luck_on_samples_that_it_was_not_chosen_on(tmp_path):
    nights = Nights(tmp_path)
    for seed in range(3):
        nights.night(TRAIN, validation(400), trained(0.8, seed))
    verdict = nights.night(TRAIN, photos(CLASSES, range(200, 400)), trained(0.8, 3))
    _, today, own = verdict.findings.trials
    assert today.luck == 0 and own.luck > 0


def test_a_champion_with_little_data_of_its_own_gives_way_once_todays_has_outgrown_it(tmp_path):
    def later(name, number):
        return None if number == 0 else name

    nights = Nights(tmp_path)
    nights.night(TRAIN, validation(100), lambda name, number: name if number < 50 else None)
    verdict = nights.night(TRAIN, validation(150), later)
    assert (verdict.outcome, verdict.samples_needed) == ("too_close", 50)
    assert nights.night(TRAIN, validation(200), later).promoted


def test_a_win_on_data_that_is_all_new_does_not_settle_a_doubt_on_the_old(tmp_path):
    nights = Nights(tmp_path)
    nights.night(TRAIN, validation(200), lambda name, n: name if 5 <= n < 150 else None)
    blurred = photos(CLASSES, range(100, 200))
    verdict = nights.night(TRAIN, blurred, lambda name, n: None if 95 <= n < 100 else name)
    assert verdict.outcome == "too_close" and "the champion's validation data" in verdict.reason


def test_the_margin_and_the_tolerance_can_be_widened(tmp_path):
    for number, rules in enumerate([{}, {"margin": 1}, {"tolerance": 0.1}]):
        nights = Nights(tmp_path / str(number), **rules)
        nights.night(TRAIN, validation(200), lambda name, n: name if n >= 5 else None)
        verdict = nights.night(TRAIN, validation(200), lambda name, n: name if n < 95 else None)
        assert verdict.outcome == ("promoted" if rules else "too_close")


def test_a_loss_in_one_class_that_may_be_noise_is_no_alarm(tmp_path):
    nights = Nights(tmp_path, class_tolerance=0.01)
    nights.night(TRAIN, validation(200), lambda name, n: name if name == "dog" or n < 70 else None)
    verdict = nights.night(TRAIN, validation(200), lambda name, n: name if n < 98 else None)
    assert verdict.outcome == "too_close" and "for the class dog" in verdict.reason


def test_what_it_gets_right_of_a_new_class_outweighs_a_doubt_on_the_old_ones(tmp_path):
    nights = Nights(tmp_path)
    nights.night(TRAIN, validation(200), lambda name, n: name if n >= 5 else None)
    train = TRAIN | photos(("owl",), range(1000, 1100))
    val = validation(200) | photos(("owl",), range(50))
    assert nights.night(train, val, lambda name, n: name if n < 95 else None).promoted


@pytest.mark.parametrize(("group_size", "outcome"), [(1, "promoted"), (20, "refused")])
def test_a_first_model_must_beat_chance_on_groups(tmp_path, group_size, outcome):
    nights = Nights(tmp_path)
    nights.group_size = group_size
    verdict = nights.night(TRAIN, validation(200), lambda name, n: name if n < 80 else None)
    assert verdict.outcome == outcome


@pytest.mark.parametrize(("group_size", "outcome"), [(1, "refused"), (20, "too_close")])
def test_one_patients_photos_are_one_piece_of_evidence(tmp_path, group_size, outcome):
    nights = Nights(tmp_path)
    nights.group_size = group_size
    nights.night(TRAIN, validation(800), lambda name, _: name)
    verdict = nights.night(TRAIN, validation(800), lambda name, n: name if n >= 20 else None)
    assert verdict.outcome == outcome


def test_a_released_publication_has_one_of_two_outcomes(tmp_path):
    def read(content):
        return stage_format(Publication).from_stored(content, 2, Folder(str(tmp_path)), "publish")

    urls = {"model_url": "", "weights_url": "", "report_url": ""}
    stored = {"version": 1, "promoted": False, "promotion_reason": "", **urls}
    assert read(stored).outcome == "refused"
    assert read(stored | {"promoted": True}).outcome == "promoted"
