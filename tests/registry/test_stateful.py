"""Random nights, promotions, rollbacks, prunes, readers and repairs, at once and killed anywhere.

For a long run: pytest tests/registry/test_stateful.py --store-operations 10000
"""

import contextlib
import itertools
import os
import random
import shutil
from collections import Counter

import pytest

from tests.registry.crashing import Actor, World
from tests.registry.nightly import night, read_every_image
from tests.support import write_colours
from thorflow.data.prepare import prepare
from thorflow.errors import InputError
from thorflow.registry import promotion
from thorflow.registry.check.whole_store import check_store
from thorflow.registry.retention import prune
from thorflow.registry.versions import ALIASES, Registry, using_model
from thorflow.settings import RetentionSettings
from thorflow.storage.folder import Folder
from thorflow.storage.leases import using
from thorflow.workloads.catalog import prepare_for_training

NAMES = ("net", "net", "net", "other")
OPERATIONS_IN_A_STORE = 50


def pytest_generate_tests(metafunc):
    operations = metafunc.config.getoption("store_operations")
    metafunc.parametrize("seed", range(-(-operations // OPERATIONS_IN_A_STORE)))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """They share some shards, and each has some of its own."""
    folders = [tmp_path_factory.mktemp("images") for _ in range(3)]
    for seed, folder in enumerate(folders):
        write_colours(folder, side=8, seed=seed, train=2)
        write_colours(folder, side=8, seed=10 + seed // 2, val=2)
    return list(map(str, folders))


class Operations:
    """Each method draws its arguments, and returns the work with the most writes that it makes."""

    def __init__(self, store, sources, chance):
        self.store, self.sources, self.chance = store, sources, chance
        self.run_ids, self.unfinished = map(str, itertools.count()), []

    def night(self):
        chance = self.chance
        if self.unfinished and chance.random() < 0.5:
            plan = self.unfinished.pop()
        else:
            plan = {
                "source": chance.choice(self.sources),
                "run_id": next(self.run_ids),
                "name": chance.choice(NAMES),
                "skill": chance.choice([1.0, 1.0, 0.5]),
                "retention": chance.choice([None, self._retention()]),
            }

        def work():
            try:
                night(self.store, **plan)
            except BaseException:
                self.unfinished.append(plan)
                raise

        return work, 70

    def promote(self):
        registry, number = self._version()
        return _refusable(lambda: promotion.promote(registry, number, "root")), 4

    def roll_back(self):
        registry, number = self._version()
        number = self.chance.choice([None, None, number])
        return _refusable(lambda: promotion.roll_back(registry, number, "root")), 4

    def lift(self):
        registry, _ = self._version()
        return _refusable(lambda: promotion.lift_hold(registry, "root")), 4

    def prune(self):
        name, rules = self.chance.choice(NAMES), RetentionSettings(**self._retention())
        return lambda: prune(self.store, name, rules, "root"), 30

    def evaluate(self):
        (registry, number), source = self._version(), self.chance.choice(self.sources)

        def work():
            model, store = f"{registry.name}@{number}", self.store
            with using_model(model, store) as version, using(Folder(store), datasets=True):
                data = prepare(source, store, validation_only=True)
                read_every_image(store, data.fingerprint, "val")
                version.verify()

        return _refusable(work), 20

    def repair(self):
        return _refusable(lambda: check_store(self.store, prepare_for_training, repair=True)), 10

    def _retention(self):
        return {"keep_runs": self.chance.randint(1, 2), "keep_versions": self.chance.randint(1, 2)}

    def _version(self):
        registry = Registry(self.store, self.chance.choice(NAMES))
        return registry, self.chance.choice(registry.numbers() or [1])


def _refusable(work):
    """Such as a rollback with nowhere to go, or a promotion of what was just pruned."""

    def tried():
        with contextlib.suppress(InputError):
            work()

    return tried


def assert_sound(store, source, name):
    for registry in (Registry(store, each) for each in set(NAMES)):
        for alias in ALIASES:
            if number := getattr(registry, alias).version():
                assert not registry.is_pruned(number)
                registry.version(number).verify()
    # On a copy, so that the night does not heal what the next operation should meet.
    copy = f"{store} copy"
    shutil.copytree(store, copy, copy_function=os.link)
    try:
        held = Registry(copy, name).champion.state().last.held
        verdict, _ = night(copy, source, "next", name=name, retention={"keep_runs": 1})
        assert verdict.promoted or held, verdict.reason
    finally:
        shutil.rmtree(copy)


def test_aliases_stay_whole_and_the_next_night_can_run(seed, sources, tmp_path, monkeypatch):
    store, chance = str(tmp_path / "store"), random.Random(seed)
    os.mkdir(store)
    world, operations = World(monkeypatch, store), Operations(store, sources, chance)
    kinds = Counter(night=6, promote=2, roll_back=2, lift=1, prune=3, evaluate=2, repair=1)
    done = 0
    while done < OPERATIONS_IN_A_STORE:
        actors = []
        for kind in chance.choices(list(kinds), kinds.values(), k=chance.choice([1, 1, 2, 3, 4])):
            work, writes = getattr(operations, kind)()
            actors.append(Actor(work, chance.randrange(writes) if chance.random() < 0.4 else None))
        world.run(actors, chance)
        done += len(actors)
        assert_sound(store, chance.choice(sources), chance.choice(NAMES))
    shutil.rmtree(store)
