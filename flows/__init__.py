"""Prefect flows, imported as `thorflow.flows`."""

import os

# Called from Python, a flow may start a server of Prefect's own, which would send usage data.
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("DO_NOT_TRACK", "1")
