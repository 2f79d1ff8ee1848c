"""How a model reads a table. It is stored with the model and with its dataset."""

from thorflow.records.record import Record


class Columns(Record):
    """A table's columns, and what Wide&Deep makes of them."""

    names: tuple[str, ...]
    label: str
    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    mean: tuple[float, ...] = ()
    """Of each numeric column's signed logarithm in the training rows."""
    std: tuple[float, ...] = ()
