"""Tuned CPU kernels, compiled for this processor on first use."""
