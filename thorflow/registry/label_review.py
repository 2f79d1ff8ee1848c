"""What cross-validation says of each training image's label. A run stores it with its weights."""

from thorflow.records.record import Record
from thorflow.storage.bundle import Bundle

FILE = "labels.json"
PROBABLY_WRONG = 0.5
UNLIKE_ALL_OTHERS = 2.5


class LabelReview(Record):
    """Each list is in the training split's order."""

    doubts: list[float]
    strangeness: list[float]
    given: list[str]
    likely: list[str]

    @classmethod
    def of(cls, trained: Bundle | None) -> "LabelReview | None":
        if trained is None or FILE not in trained.files:
            return None
        return cls.model_validate_json(trained.read(FILE))
