"""`thorflow prepare`."""

from argparse import Namespace
from functools import partial

from thorflow.cli.summaries import Result
from thorflow.cli.terminal import Terminal
from thorflow.data.prepare import prepare as prepare_source
from thorflow.recipes.load import load_settings
from thorflow.recipes.parse import parse_assignments
from thorflow.storage.urls import absolute
from thorflow.tabular.prepare import prepare_table


def prepare(arguments: Namespace, terminal: Terminal) -> Result:
    report = partial(terminal.show_progress, "Preparing")
    settings = load_settings(None, parse_assignments(arguments.set))
    if settings.is_tabular:
        table = prepare_table(absolute(arguments.source), arguments.store, settings.data)
        return table.model_dump() | {"report_url": None}
    data = prepare_source(arguments.source, arguments.store, settings=settings.data, report=report)
    from thorflow.report.dataset import report_dataset

    return data.model_dump() | {"report_url": report_dataset(arguments.store, data)[0]}
