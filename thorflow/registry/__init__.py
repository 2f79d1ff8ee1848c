"""Runs, locks, model versions, aliases, the gate and retention."""
