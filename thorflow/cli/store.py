"""`thorflow store check`."""

from argparse import Namespace

from thorflow.cli.summaries import Result
from thorflow.registry.check.whole_store import check_store
from thorflow.storage.urls import absolute
from thorflow.workloads.catalog import prepare_for_training


def store_check(arguments: Namespace) -> Result:
    store = absolute(arguments.store)
    problems = check_store(store, prepare_for_training, repair=arguments.repair)
    return {
        "store": store,
        "repair": arguments.repair,
        "problems": [problem.model_dump() for problem in problems],
        "failed": sum(each.kind == "damaged" and not each.repaired for each in problems),
    }
