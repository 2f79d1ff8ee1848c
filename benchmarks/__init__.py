"""Reproduces docs/performance.md: `python -m benchmarks --help`."""
