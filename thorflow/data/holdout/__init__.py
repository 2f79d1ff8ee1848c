"""Chooses the validation samples of a source that has no split of its own, for every workload."""
