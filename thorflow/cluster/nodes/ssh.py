"""An agent on each host, through the system's `ssh` and the user's own keys and configuration."""

import contextlib
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from thorflow.cluster.nodes.links import Link, PipeLink
from thorflow.cluster.nodes.remote import agent_command
from thorflow.cluster.plan import ClusterPlan
from thorflow.errors import InputError

_OPTIONS = ("-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15")
_QUIT_SECONDS = 5
_SSH_S_OWN_FAILURE = 255
_REFUSED = re.compile("Permission denied|Host key verification failed|Can't open user config")


class _Connection(PipeLink):
    def __init__(self, host: str, plan: ClusterPlan) -> None:
        config = ["-F", plan.nodes.ssh_config] if plan.nodes.ssh_config else []
        command = shlex.join(agent_command(plan, sys.executable))
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.process = subprocess.Popen(
                ["ssh", *config, *_OPTIONS, "--", host, command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                start_new_session=True,  # Ctrl-C is for the supervisor alone.
            )
        except FileNotFoundError as error:
            raise InputError(
                "cluster.nodes.hosts needs `ssh`. Install OpenSSH's client."
            ) from error
        assert self.process.stdout and self.process.stdin
        super().__init__(self.process.stdout, self.process.stdin)

    def _ended(self) -> None:
        status = self.process.wait()
        with self._errors:
            self._errors.seek(0)
            said = " ".join(self._errors.read().decode(errors="replace").splitlines()[-3:])
        if self.heard_at is None and 0 < status < _SSH_S_OWN_FAILURE:
            self.fault_lasts = True
            said += " Install Thorflow there, and set cluster.nodes.python."
        elif _REFUSED.search(said):
            self.fault_lasts = True
            said += " `ssh` must reach it without a question or a password."
        self.fault = said.strip() or f"ssh ended with status {status}."


@contextlib.contextmanager
def connections(plan: ClusterPlan) -> Iterator[dict[str, Link]]:
    opened: dict[str, _Connection] = {}
    try:
        for host in plan.nodes.hosts:
            opened[host] = _Connection(host, plan)
        yield dict(opened)
    finally:
        for connection in opened.values():
            connection.send({"kind": "quit"})
        deadline = time.monotonic() + _QUIT_SECONDS
        for connection in opened.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                connection.process.wait(max(0, deadline - time.monotonic()))
            connection.process.kill()
