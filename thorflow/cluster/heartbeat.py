"""A rank's signs of progress. They come from the work itself: a thread of their own would go on
beating in a rank that is stuck in a collective."""

import math
import time
from collections.abc import Callable

_SECONDS_BETWEEN = 1.0
_SLOWDOWN = 10


class _Heart:
    def __init__(self) -> None:
        self.send: Callable[[float | None], None] = lambda patience: None
        """Gets the seconds within which to expect the next beat, or None for a long while."""
        self._beaten = time.monotonic()
        self._sent = -math.inf

    def beat(self) -> None:
        """A step or a batch has ended."""
        now = time.monotonic()
        if now - self._sent >= _SECONDS_BETWEEN:
            self.send(_SLOWDOWN * (now - self._beaten))
            self._sent = now
        self._beaten = now

    def expect_delay(self) -> None:
        """The next beat follows a compilation or a wait for the store."""
        self.send(None)
        self._sent = -math.inf


heart = _Heart()
