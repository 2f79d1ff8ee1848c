"""Sixty nights of a growing source at the gate, against a truth that it never sees."""
