"""Collectives and exchange strategies, inside a rank."""
