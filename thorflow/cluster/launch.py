"""Runs a function on real ranks, and leaves no process behind however that ends."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from thorflow.cluster.node import EXIT_SECONDS, LocalNode, Place
from thorflow.cluster.nodes.roster import links_to_nodes, start_nodes
from thorflow.cluster.plan import ClusterPlan, free_port
from thorflow.cluster.supervisor import Node, Supervisor, rank_output
from thorflow.errors import DeadlineError
from thorflow.settings import Device

# A driver frees a killed process's device memory and ports some seconds after its end.
DEVICE_RELEASE_SECONDS = 20
# Prefect kills a cancelled run after 30 s.
_LAST_CHECKPOINT_SECONDS = 20


def call_on_ranks(
    function: str,
    argument: dict[str, Any],
    ranks: int,
    env: Mapping[str, str | None] | None = None,
    device: Device = "CPU",
) -> list[dict[str, Any]]:
    """Each rank's result of `module:function`, for tests and benchmarks.

    The module is found as it would be here, but the ranks work in a scratch folder. A variable
    whose value in `env` is None is unset.
    """
    plan = ClusterPlan(device=device, ranks=ranks)
    import_path = [os.path.abspath(entry) for entry in sys.path]
    with contextlib.closing(Ranks(plan, env, import_path)) as running:
        return running.call(function, argument)


class Ranks:
    """They start at the first call and serve further ones. After a failure, they start anew."""

    def __init__(
        self,
        plan: ClusterPlan,
        env: Mapping[str, str | None] | None = None,
        import_path: Sequence[str] = (),
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """`check` is called while they work, and stops them by raising."""
        self.check = check
        self._plan = plan
        self._env = env or {}
        self._import_path = import_path
        self._running = False
        self._released_at = 0.0
        self._cleanup = contextlib.ExitStack()
        self._early: LocalNode | None = None

    def start_early(self) -> None:
        """Lets CPU ranks import, build their kernels and connect while the caller does other work.

        Accelerators and other nodes are not held before they are needed.
        """
        if self._plan.device == "CPU" and not (self._plan.nodes.count or self._running):
            self._early = self._early or self._start_here()

    def call(
        self, function: str, argument: dict[str, Any], report: Callable[[Any], None] | None = None
    ) -> list[Any]:
        """With `report`, the function gets a second argument, through which rank 0 reaches it."""
        try:
            if not self._running:
                self._start()
            request = {
                "kind": "call",
                "function": function,
                "argument": argument,
                "reports_progress": report is not None,
                "import_path": self._import_path,
            }
            return self._supervisor.results(request, report, self.check)
        except BaseException as error:
            told_to_stop = isinstance(error, DeadlineError) or not isinstance(error, Exception)
            try:
                if told_to_stop and self._running:
                    self._supervisor.interrupt(_LAST_CHECKPOINT_SECONDS)
            finally:
                self._kill()
            raise

    def close(self) -> None:
        try:
            # On CPU there is no device to release, and MindSpore takes seconds to leave a cluster.
            if self._running and self._plan.device != "CPU":
                self._supervisor.stop(EXIT_SECONDS)
        finally:
            self._kill()

    def _start(self) -> None:
        while time.monotonic() < self._released_at:
            self.check()
            time.sleep(0.1)
        plan = self._plan
        verbose = rank_output.isEnabledFor(logging.DEBUG)
        nodes: Sequence[Node]
        if plan.nodes.count:
            links = self._cleanup.enter_context(links_to_nodes(plan))
            nodes = start_nodes(plan, links, self.check, verbose)
        else:
            nodes = [self._early or self._start_here()]
        self._supervisor = Supervisor(nodes, plan)
        self._running = True

    def _start_here(self) -> LocalNode:
        verbose = rank_output.isEnabledFor(logging.DEBUG)
        env = {"GLOG_v": "2", **self._env} if verbose else self._env
        node = LocalNode(self._plan, Place(port=free_port()), env)
        self._cleanup.callback(node.kill)
        return node

    def _kill(self) -> None:
        self._early = None
        held_devices = self._running and self._plan.device != "CPU"
        self._running = False
        self._cleanup.close()
        if held_devices:
            self._released_at = time.monotonic() + DEVICE_RELEASE_SECONDS
