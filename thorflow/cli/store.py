"""`thorflow store check`."""

import contextlib

from thorflow.cli.moving import moving
from thorflow.cli.summaries import Result
from thorflow.registry.check.whole_store import check_store
from thorflow.registry.versions import model_names
from thorflow.storage.urls import absolute
from thorflow.workloads.catalog import prepare_for_training


def store_check(store: str, repair: bool) -> Result:
    store = absolute(store)
    with moving(store, model_names(store)) if repair else contextlib.nullcontext():
        problems = check_store(store, prepare_for_training, repair=repair)
    return {
        "store": store,
        "repair": repair,
        "problems": [problem.model_dump() for problem in problems],
        "failed": sum(each.kind == "damaged" and not each.repaired for each in problems),
    }
