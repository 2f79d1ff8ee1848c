"""Checks a machine, a cluster and the training on them."""
