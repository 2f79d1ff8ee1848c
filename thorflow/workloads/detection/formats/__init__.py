"""Reads boxes as labelling tools write them."""
