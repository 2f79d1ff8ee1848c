"""Prefect flows, imported as `thorflow.flows`."""
