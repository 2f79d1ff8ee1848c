"""Prefect tasks, one a stage, imported as `thorflow.tasks`."""
