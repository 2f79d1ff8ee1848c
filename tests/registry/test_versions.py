import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from fsspec.implementations.local import LocalFileSystem

from tests.registry.simulated import Nights
from tests.support import publish
from thorflow.errors import InputError
from thorflow.records.registry import Claim, Move
from thorflow.registry.retention import announce_pruned
from thorflow.registry.versions import Registry, resolve_model
from thorflow.storage.bundle import read_verified
from thorflow.storage.entries import Entries
from thorflow.storage.formats import CLAIM

KILLED_PUBLISHER = """
import os, signal, sys
from tests.registry.simulated import Nights

store, left = sys.argv[1], int(sys.argv[2])

def dying(call):
    def counted(*arguments):
        global left
        if (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return call(*arguments)
    return counted

os.fsync, os.link, os.replace = map(dying, (os.fsync, os.link, os.replace))
Nights(store).offer(run_id="new")
"""


def publish_and_offer(store, run_id, **correct):
    nights = Nights(store)
    nights.offer(run_id=run_id, **correct)
    return nights.published.number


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
    def run(number):
        return publish_and_offer(tmp_path, str(number), a=600 + 50 * number, b=600)

    with ThreadPoolExecutor(8) as pool:
        numbers = list(pool.map(run, range(8)))
    assert sorted(numbers) == list(range(1, 9))
    assert resolve_model("net@latest", str(tmp_path)).number == 8
    assert champion(tmp_path) == numbers[-1]


def test_a_publisher_killed_at_any_write_leaves_whole_models_and_can_finish(tmp_path, pytestconfig):
    for steps in itertools.count():
        store = str(tmp_path / str(steps))
        publish_and_offer(store, "old")
        command = [sys.executable, "-c", KILLED_PUBLISHER, store, str(steps)]
        status = subprocess.run(command, cwd=pytestconfig.rootpath).returncode
        if status == 0:
            break
        assert status == -signal.SIGKILL
        # The last write is the spare copy of the champion's move.
        assert champion(store) == (1 if steps < 22 else 2)
        resolve_model("net@latest", store).verify()
        assert publish_and_offer(store, "new") == champion(store) == 2
        assert Registry(store, "net").numbers() == [1, 2]
    assert steps == 24  # Twelve files, each written aside and then put in place.


def test_publishing_reads_no_more_after_a_thousand_nights(tmp_path, monkeypatch):
    def reads_of_a_night():
        reads, read = [], LocalFileSystem.cat_file
        with monkeypatch.context() as patch:
            patch.setattr(LocalFileSystem, "cat_file", lambda *a: reads.append(a) or read(*a))
            assert nights.offer().promoted
        return len(reads)

    def pass_nights(count):
        """Each publishes a version that is refused, and prunes it."""
        first, seen = registry.latest.version() + 1, registry.champion.state()
        for night, number in enumerate(range(first, first + count - 1), seen.number + 1):
            Entries(registry.folder / "claims", CLAIM).create(number, old_claim)
            registry.latest.entries.create(number, Move(version=number, reason=""))
            registry.champion.entries.create(night, seen.last)
        Entries(registry.folder / "claims", CLAIM).create(number + 1, old_claim)
        registry.latest.raise_to(number + 1, "")
        pruned = list(range(first, first + count))
        assert announce_pruned(registry, registry.champion.state(), pruned, "flow")

    monkeypatch.setattr(os, "fsync", lambda _: None)
    nights, old_claim = Nights(tmp_path), Claim(run_id="old", weights_sha256="")
    registry = nights.registry
    nights.offer()
    pass_nights(20)
    early = reads_of_a_night()
    pass_nights(1000)
    assert reads_of_a_night() == early < 40
    assert registry.champion.state().summary.pruned == ((2, 21), (23, 1022))
