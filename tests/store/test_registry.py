import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import stored_model
from thorflow.errors import InputError
from thorflow.store.bundle import read_verified
from thorflow.store.folder import Folder
from thorflow.store.promotion import promote
from thorflow.store.registry import Registry, resolve_model


def publish(store, run_id, top1=0.5, val="same"):
    record = {"metrics": {"top1": top1}, "dataset": {"val_fingerprint": val}}
    return Registry(str(store), "net").publish(run_id, stored_model(store, run_id.encode()), record)


def offer(store, version, score=None):
    return promote(Registry(str(store), "net"), version, score)


def champion(store):
    return resolve_model("net@champion", str(store)).number


def test_a_run_gets_one_version_and_latest_never_goes_back(any_url):
    assert [publish(any_url, run).number for run in "aba"] == [1, 2, 1]
    latest = resolve_model("net@latest", any_url)
    assert str(latest) == "net@2"
    assert read_verified(latest.ref.weights_url, latest.ref.weights_sha256) == b"b"


def test_every_spelling_finds_the_version(any_url):
    version = publish(any_url, "a")
    url = version.bundle.folder.url
    for model in ["net@1", url, f"{url}/", f"{url}/manifest.json", version.ref.weights_url]:
        assert resolve_model(model, any_url).ref == version.ref


@pytest.mark.parametrize(
    ("model", "hint"),
    [
        ("net@2", "latest version is 1"),
        ("net@champion", "no net@champion"),
        ("net@best", "latest, champion or a number"),
        ("ten@latest", "The store has: net"),
        ("net", "NAME@latest"),
    ],
)
def test_an_absent_model_is_bad_input(tmp_path, model, hint):
    publish(tmp_path, "a")
    with pytest.raises(InputError, match=hint):
        resolve_model(model, str(tmp_path))


def test_publishers_at_once_get_a_version_each_and_the_best_is_champion(tmp_path):
    def publish_and_offer(run):
        version = publish(tmp_path, str(run), top1=run / 10)
        offer(tmp_path, version)
        return version.number

    with ThreadPoolExecutor(8) as pool:
        numbers = list(pool.map(publish_and_offer, range(8)))
    assert sorted(numbers) == list(range(1, 9))
    assert resolve_model("net@latest", str(tmp_path)).number == 8
    assert champion(tmp_path) == numbers[-1]


@pytest.mark.parametrize("writes", range(5))
def test_a_publish_that_stops_at_any_write_can_be_finished(tmp_path, monkeypatch, writes):
    registry, model = Registry(str(tmp_path), "net"), stored_model(tmp_path, b"a")
    write, count = Folder._write_locally, itertools.count()

    def write_or_stop(*arguments):
        if next(count) == writes:
            raise KeyboardInterrupt
        write(*arguments)

    monkeypatch.setattr(Folder, "_write_locally", write_or_stop)
    with pytest.raises(KeyboardInterrupt):
        offer(tmp_path, registry.publish("a", model, {}))
    assert registry.alias("champion").version is None

    assert offer(tmp_path, registry.publish("a", model, {}))[0]
    assert champion(tmp_path) == registry.resolve("latest").number == 1


def test_only_a_candidate_that_is_no_worse_is_promoted(tmp_path):
    runs = {"first": 0.8, "worse": 0.79, "equal": 0.8, "worst": 0.1}
    promoted = [offer(tmp_path, publish(tmp_path, run, top1))[0] for run, top1 in runs.items()]
    assert promoted == [True, False, True, False]
    assert champion(tmp_path) == 3


def test_on_new_validation_data_the_champion_is_scored_again(tmp_path):
    first = publish(tmp_path, "a", 0.9)
    offer(tmp_path, first)
    candidate = publish(tmp_path, "b", 0.7, val="harder")
    assert offer(tmp_path, candidate, {first.ref: 0.6}.get)[0]
    assert champion(tmp_path) == 2


def test_a_champion_that_cannot_be_scored_stays(tmp_path):
    def refuse(model):
        raise InputError("It has no class yellow.")

    offer(tmp_path, publish(tmp_path, "a", 0.1))
    promoted, reason = offer(tmp_path, publish(tmp_path, "b", 1.0, val="new"), refuse)
    assert not promoted
    assert "yellow" in reason
    assert champion(tmp_path) == 1
