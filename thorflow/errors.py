"""The failures that Thorflow reports without a traceback."""


class ThorflowError(Exception):
    """A failure whose message is all that a person needs."""


class InputError(ThorflowError):
    """A file, setting or argument is wrong. Trying again can't help; the exit status is 2."""


class DivergedError(ThorflowError):
    """Training stopped producing finite numbers. Trying again would repeat it."""


class CorruptError(ThorflowError):
    """Something in the store is missing or differs from its checksum."""


class RankError(ThorflowError):
    """A rank failed, hung or was killed. Trying again may help."""


class StoreError(ThorflowError):
    """The store has no room. Trying again may help."""


class StoppedError(ThorflowError):
    """The run must not go on for now. It can be continued later."""


class DeadlineError(StoppedError):
    """The run's time is up."""


class OutOfMemoryError(StoppedError):
    """A rank ran out of memory. Trying again with the same settings would repeat it."""
