"""Optimizers: THOR, and momentum SGD as its baseline."""
