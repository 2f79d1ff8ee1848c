"""Runs functions as if each were a process of its own, which can be killed at any write.

They take turns at every access to the disk, in an order that a seed decides.
"""

import contextlib
import functools
import itertools
import os
import threading
import time
import types

from fsspec.implementations.local import LocalFileSystem

from thorflow.records.registry import Process
from thorflow.registry import locks
from thorflow.registry.aliases import AliasState
from thorflow.registry.needs import Needs
from thorflow.storage import leases


class Killed(BaseException):
    pass


class Actor(threading.Thread):
    _ids = itertools.count(1)

    def __init__(self, work, writes=None):
        """It is killed instead of making more than `writes` changes."""
        super().__init__(daemon=True)
        self.work, self.writes, self.pid = work, writes, next(self._ids)
        self.killed, self.ended, self.error = False, False, None
        self.may_go = threading.Semaphore(0)

    def run(self):
        self.may_go.acquire()
        try:
            self.work()
        except Killed:
            pass
        except BaseException as error:
            self.error = error
        self.ended = True
        self.world.hand_on(self)


class World:
    def __init__(self, monkeypatch, folder):
        """Only changes below `folder` count as writes."""
        self._actors, self._folder = [], str(folder)
        self._all_ended = threading.Semaphore(0)
        for name in ("link", "replace", "remove", "unlink", "rmdir"):
            monkeypatch.setattr(os, name, self._interrupted(getattr(os, name), 0, writes=True))
        for name in ("cat_file", "ls"):
            call = self._interrupted(getattr(LocalFileSystem, name), 1, writes=False)
            monkeypatch.setattr(LocalFileSystem, name, call)
        monkeypatch.setattr(os, "fsync", lambda _: None)
        monkeypatch.setattr(locks.Lock, "_keep_beating", lambda _: None)
        # Python 3.11 locks a cached property for all instances, which processes would not share.
        for member in (*vars(Needs).values(), *vars(AliasState).values()):
            if isinstance(member, functools.cached_property):
                monkeypatch.setattr(member, "lock", contextlib.nullcontext(), raising=False)
        clock = types.SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: self._give_way())
        for module in (locks, leases):
            monkeypatch.setattr(module, "HEARTBEAT_SECONDS", 3600)
            monkeypatch.setattr(module, "time", clock)
            monkeypatch.setattr(module, "this_process", self._this_process)
            monkeypatch.setattr(module, "has_died", self._has_died)

    def run(self, actors, random):
        self._actors, self._random = actors, random
        for actor in actors:
            actor.world = self
            actor.start()
        random.choice(actors).may_go.release()
        assert self._all_ended.acquire(timeout=60), "The actors wait for each other."
        for actor in actors:
            if actor.error:
                raise actor.error

    def hand_on(self, actor):
        if not (others := [each for each in self._actors if not each.ended]):
            self._all_ended.release()
        elif (following := self._random.choice(others)) is not actor:
            following.may_go.release()
            if not actor.ended:
                actor.may_go.acquire()

    def _interrupted(self, call, place, writes):
        def interrupted(*arguments, **keywords):
            actor = threading.current_thread()
            if isinstance(actor, Actor) and str(arguments[place]).startswith(self._folder):
                if writes and actor.writes is not None:
                    actor.killed |= actor.writes == 0
                    actor.writes -= 1
                if actor.killed:
                    raise Killed
                if self._random.random() < 0.3:
                    self.hand_on(actor)
            return call(*arguments, **keywords)

        return interrupted

    def _give_way(self):
        self.hand_on(threading.current_thread())

    def _this_process(self):
        return Process(machine="", pid=getattr(threading.current_thread(), "pid", 0))

    def _has_died(self, process):
        alive = {actor.pid for actor in self._actors if not (actor.ended or actor.killed)}
        return process.pid not in {0, *alive}
