"""What both engines give a node: the agent's command, and the variables that open the store."""

import os

from thorflow.cluster.plan import ClusterPlan

_PASSED_ON = ("AWS_", "AZURE_", "GOOGLE_", "GCSFS_", "FSSPEC_", "HCCL_")
_SCRIPT = 'command=("$@"); set --; if [ -f "$0" ]; then . "$0" >&2; fi; exec "${command[@]}"'
_LEAST_SILENCE_SECONDS = 10


def agent_command(plan: ClusterPlan, usual_python: str) -> list[str]:
    python = plan.nodes.python or usual_python
    agent = [python, "-P", "-m", "thorflow.cluster.nodes.agent", str(silence_seconds(plan))]
    return ["bash", "-c", _SCRIPT, plan.nodes.setup_script, *agent]


def silence_seconds(plan: ClusterPlan) -> float:
    """After this long both ends give up, so a lost node has freed its devices by the retry."""
    return max(plan.hang_seconds, _LEAST_SILENCE_SECONDS)


def passed_variables() -> dict[str, str]:
    """They may hold secrets, so they never go into a command or the store."""
    return {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
