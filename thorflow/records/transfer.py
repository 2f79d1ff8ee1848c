"""What a run found out from the frozen features of pretrained networks."""

from thorflow.records.record import Record


class Candidate(Record):
    """By cross-validation of a linear head, on the first training samples."""

    weights: str
    network: str
    samples: int
    loss: float
    score: float


class Search(Record):
    candidates: tuple[Candidate, ...]
    """In the order in which they were named."""
    chosen: int
    score_title: str
    reason: str
    fits_poorly: bool = False
    """Even the chosen one's frozen features do."""
    seconds: float


class HeadCheck(Record):
    """The frozen start against the trained network, on training samples that neither learnt."""

    samples: int
    score_title: str
    frozen: float
    trained: float
    kept_frozen: bool


class FeatureChunk(Record):
    ids: str
    """Base64 of each row's image id."""
