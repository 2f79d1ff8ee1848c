"""Runs, turns, model versions, aliases, the gate and retention."""
