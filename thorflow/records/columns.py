"""How a model reads a table. It is stored with the model and with its dataset."""

from thorflow.records.record import Record


class NumberForm(Record):
    """How a column wrote its numbers in training. What it never showed is empty."""

    decimal: str = ""
    thousands: str = ""
    """A point or a comma. Spaces and apostrophes can mean nothing else, so they are not kept."""
    unit: str = ""


class Columns(Record):
    """A table's columns, and what Wide&Deep makes of them."""

    names: tuple[str, ...]
    label: str
    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    mean: tuple[float, ...] = ()
    """Of each numeric column's signed logarithm in the training rows."""
    std: tuple[float, ...] = ()
    forms: tuple[NumberForm, ...] = ()
    """Of each numeric column. Models from Thorflow 0.1.0 have none."""
    key: tuple[str, ...] = ()
    group: str | None = None
    """These identify a row and its group. Scoring needs them, and predicting does not."""
