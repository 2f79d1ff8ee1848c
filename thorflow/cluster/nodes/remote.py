"""What both engines give a node: the agent's command, and the variables that open the store."""

import logging
import os
import re

from thorflow.cluster.plan import ClusterPlan
from thorflow.storage.exclusive import SINGLE_WRITER_VARIABLE

_PASSED_ON = ("AWS_", "AZURE_", "GOOGLE_", "GCSFS_", "FSSPEC_", "HCCL_", SINGLE_WRITER_VARIABLE)
_OWN_ADDRESS = "HCCL_IF_IP"
_OF_THIS_MACHINE = re.compile(r"\w+_(PROFILE|FILE|PATH|DIR|CA_BUNDLE|APPLICATION_CREDENTIALS)")
_SCRIPT = 'command=("$@"); set --; if [ -f "$0" ]; then . "$0" >&2; fi; exec "${command[@]}"'
_LEAST_SILENCE_SECONDS = 10

log = logging.getLogger(__name__)


def agent_command(plan: ClusterPlan, usual_python: str) -> list[str]:
    python = plan.nodes.python or usual_python
    agent = [python, "-P", "-m", "thorflow.cluster.nodes.agent", str(silence_seconds(plan))]
    return ["bash", "-c", _SCRIPT, plan.nodes.setup_script, *agent]


def silence_seconds(plan: ClusterPlan) -> float:
    """After this long both ends give up, so a lost node has freed its devices by the retry."""
    return max(plan.hang_seconds, _LEAST_SILENCE_SECONDS)


def passed_variables() -> dict[str, str]:
    """They may hold secrets, so they never go into a command or the store."""
    names = [name for name in os.environ if name.startswith(_PASSED_ON) and name != _OWN_ADDRESS]
    return {name: os.environ[name] for name in names}


def variables_for_pods() -> dict[str, str]:
    """A pod has none of this machine's files, and a profile that it lacks would stop it."""
    variables = passed_variables()
    if local := sorted(filter(_OF_THIS_MACHINE.fullmatch, variables)):
        log.info("The pods don't get %s, which name this machine's files.", ", ".join(local))
    return {name: value for name, value in variables.items() if name not in local}
