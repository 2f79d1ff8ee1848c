"""How two versions were made differently."""

from typing import Any

from thorflow.records.model import ModelRecord
from thorflow.settings.stored import Change, changes

_OF_ONE_RUN = ("store", "run_id", "restart_from", "skip_unchanged")


def setting_changes(before: ModelRecord, now: ModelRecord) -> list[Change]:
    """An imported version has no settings, and is compared by what it takes to run it."""
    if before.settings is None or now.settings is None:
        return changes(_settings_to_run(before), _settings_to_run(now))
    return changes(before.settings, now.settings, _OF_ONE_RUN)


def origin_changes(before: ModelRecord, now: ModelRecord) -> list[Change]:
    earlier = _origin(before)
    later = _origin(now)
    if not (before.recipe and now.recipe):  # Some versions did not record theirs.
        del earlier["Recipe"], later["Recipe"]
    return [
        Change(key, earlier.get(key), later.get(key))
        for key in later | earlier
        if earlier.get(key) != later.get(key)
    ]


def _settings_to_run(record: ModelRecord) -> dict[str, Any]:
    spec = record.model_dump(mode="json", include={"model", "preprocessing"})
    return {"model": spec["model"], "data": {"preprocessing": spec["preprocessing"] or {}}}


def _origin(record: ModelRecord) -> dict[str, str | None]:
    imported = record.imported and f"imported from {record.imported.url}"
    earlier = record.training.earlier_code if record.training else ()
    return {
        "Workload": record.workload,
        "Recipe": record.recipe,
        "First weights": imported or record.parent or "new",
        "Thorflow's code": record.code.sha256[:12],
        "Begun by": " and ".join(map(str, earlier)) or None,
        **{name: checksum[:12] for name, checksum in record.sources.items()},
        **record.packages,
    }
