"""`thorflow prepare`."""

from functools import partial

from thorflow.cli.summaries import Result
from thorflow.cli.terminal import Terminal
from thorflow.data.builtin import absolute_source
from thorflow.data.targets.target import Watcher
from thorflow.recipes.load import load_settings
from thorflow.recipes.parse import parse_assignments
from thorflow.report.dataset import report_dataset
from thorflow.workloads.catalog import prepare_labelled, workload_named


def prepare(source: str, store: str, assignments: list[str], terminal: Terminal) -> Result:
    report = partial(terminal.show_progress, "Preparing")
    settings = load_settings(None, parse_assignments(assignments))
    data = prepare_labelled(source, store, settings, Watcher(report, only_looks=True))
    workload = workload_named(data.workload)
    url, _ = report_dataset(
        workload, store, data, absolute_source(source), settings.data.preprocessing
    )
    return data.model_dump() | {"report_url": url}
