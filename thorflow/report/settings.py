"""A run's effective settings, as a report."""

import json

from thorflow.recipes.keys import by_key
from thorflow.report.content import Report
from thorflow.settings import Settings
from thorflow.workloads.report_parts import Table


def describe_settings(settings: Settings, recipe: str) -> Report:
    defaults = by_key(Settings())
    chosen: list[tuple[str, str]] = []
    left: list[tuple[str, str]] = []
    for key, value in by_key(settings).items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        (left if value == defaults[key] else chosen).append((key, text))
    head = ("Setting", "Value")
    tables = [Table("Chosen", head, chosen), Table("At their defaults", head, left)]
    return Report("Settings", tables, f"From the recipe {recipe} and this run's parameters.")
