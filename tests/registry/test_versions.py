import itertools
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import publish, scores_of
from thorflow.errors import InputError
from thorflow.registry.promotion import offer
from thorflow.registry.versions import Registry, resolve_model
from thorflow.settings import PromotionSettings
from thorflow.storage.bundle import read_verified

KILLED_PUBLISHER = """
import os, signal, sys
from tests.support import publish
from thorflow.settings import PromotionSettings
from thorflow.registry.promotion import offer
from thorflow.registry.versions import Registry

store, left = sys.argv[1], int(sys.argv[2])

def dying(call):
    def counted(*arguments):
        global left
        if (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return call(*arguments)
    return counted

os.fsync, os.link, os.replace = map(dying, (os.fsync, os.link, os.replace))
offer(Registry(store, "net"), publish(store, "new"), PromotionSettings(), None)
"""


def publish_and_offer(store, run_id, scores=None):
    version = publish(store, run_id, scores)
    offer(Registry(str(store), "net"), version, PromotionSettings(), None)
    return version.number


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
        return publish_and_offer(tmp_path, str(number), scores_of(a=600 + 50 * number, b=600))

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
        assert champion(store) == 1
        resolve_model("net@latest", store).verify()
        assert publish_and_offer(store, "new") == champion(store) == 2
        assert Registry(store, "net").numbers() == [1, 2]
    assert steps == 14  # Seven files, each written aside and then put in place.
