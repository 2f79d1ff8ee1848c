"""Runs and models for MLflow, which is an extra. No flow imports this."""
