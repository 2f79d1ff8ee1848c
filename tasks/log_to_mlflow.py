import importlib.util
import logging
import os
import re
import subprocess
import sys

from thorflow.records.results import RunSummary
from thorflow.tasks.stage import stage

TRACKING_VARIABLE = "MLFLOW_TRACKING_URI"
_SECONDS = 600
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}

log = logging.getLogger(__name__)


@stage
def log_to_mlflow(summary: RunSummary) -> None:
    """In a process of its own, so that no fault or hang of MLflow's can fail the run."""
    if importlib.util.find_spec("mlflow") is None:
        log.warning("%s is set, but Thorflow's mlflow extra is not installed.", TRACKING_VARIABLE)
        return
    try:
        ended = subprocess.run(
            [sys.executable, "-P", "-m", "thorflow.tracking.runs"],
            input=summary.model_dump_json(),
            env=_DEFAULTS | os.environ,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        log.warning("MLflow did not take the run within %d s.", _SECONDS)
        return
    if ended.returncode:
        cause = re.sub(r"://[^/\s]*@", "://", ended.stderr.strip().rpartition("\n")[2])
        log.warning("MLflow did not take the run. Retry it to try again. %.500s", cause)
    else:
        log.info("MLflow has it as the run %s.", ended.stdout.split()[-1])
