"""Networks that the user writes: building them, their randomness, and their stored graph."""
