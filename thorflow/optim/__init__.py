"""Optimizers, as chains of links: THOR, Muon, momentum and the other first-order rules."""
