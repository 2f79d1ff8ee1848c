"""One check of a store, from end to end."""

import contextlib
from datetime import timedelta

from thorflow.errors import InputError
from thorflow.registry.check.damage import Rebuild, check_for_damage
from thorflow.registry.check.inspection import Inspection, Problem
from thorflow.registry.check.leftovers import check_for_leftovers
from thorflow.registry.needs import Needs
from thorflow.settings import RetentionSettings
from thorflow.storage import leases
from thorflow.storage.folder import Folder


def check_store(store: str, rebuild: Rebuild, *, repair: bool = False) -> list[Problem]:
    root = Folder(store)
    if not root.children():
        raise InputError(f"There is nothing in {root.url}. Is it the right store?")
    inspection = Inspection(root, repair)
    check_for_damage(inspection, rebuild)
    patience = timedelta(days=RetentionSettings().unfinished_days)
    guard = leases.removing(root) if repair else contextlib.nullcontext(leases.in_use(root))
    with guard as in_use:
        check_for_leftovers(inspection, Needs(store, in_use, patience), patience)
    return inspection.problems
