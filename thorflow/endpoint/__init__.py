"""Serves a published model over HTTP, and follows its alias."""
