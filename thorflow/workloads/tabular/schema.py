"""The records that a table's model and its dataset hold as `columns` and `signature`."""

from thorflow.data.dataset import PreparedDataset
from thorflow.records.model import ModelSpec
from thorflow.records.record import Record


class NumberForm(Record):
    """How a column wrote its numbers in training. What it never showed is empty."""

    decimal: str = ""
    thousands: str = ""
    """A point or a comma. Spaces and apostrophes can mean nothing else, so they are not kept."""
    unit: str = ""


DATE_PARTS = ("day", "weekday", "hour", "day of the year")


class DateColumn(Record):
    name: str
    day_first: bool | None = None
    """As in 31/12/2024. None if training showed no such date."""


class Columns(Record):
    """A table's columns, and what Wide&Deep makes of them."""

    names: tuple[str, ...]
    label: str
    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    mean: tuple[float, ...] = ()
    """Of each of `numbers` in the training rows. A numeric column's is its signed logarithm."""
    std: tuple[float, ...] = ()
    forms: tuple[NumberForm, ...] = ()
    """Of each numeric column. Models from Thorflow 0.1.0 have none."""
    label_form: NumberForm | None = None
    """Of a label that is a number."""
    dates: tuple[DateColumn, ...] = ()
    tidies_categories: bool = False
    """Whether odd spaces and letters count as plain ones, and NA and the like as missing."""
    key: tuple[str, ...] = ()
    group: str | None = None
    """These identify a row and its group. Scoring needs them, and predicting does not."""

    @property
    def numbers(self) -> tuple[str, ...]:
        """The names of a row's numbers: the numeric columns, and then the parts of each date."""
        parts = (f"{date.name} ({part})" for date in self.dates for part in DATE_PARTS)
        return (*self.numeric, *parts)

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that the model reads."""
        return (*self.numeric, *self.categorical, *(date.name for date in self.dates))


class TableModel(Record):
    """A model's columns, and from its signature the dimensions of Wide&Deep."""

    columns: Columns
    rows: int
    width: int
    hidden: tuple[int, ...]

    @classmethod
    def of(cls, model: ModelSpec) -> "TableModel":
        return cls.model_validate(model.signature | {"columns": model.columns})


def columns_of(dataset: PreparedDataset) -> Columns | None:
    """None unless it is a table."""
    return Columns(**dataset.record.columns) if dataset.record.columns else None
