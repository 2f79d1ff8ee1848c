"""Weights in from other frameworks, and models out to other runtimes. It runs in a rank."""
