"""What may become of a night. Each kind changes only that night's source or training."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

Random = np.random.Generator


@dataclass(frozen=True)
class Night:
    items: np.ndarray
    """Places in the pool of real samples."""
    labels: np.ndarray
    forms: np.ndarray
    """Each is as it was (""), `resaved`, in other `units`, `degraded`, or `cut` short."""
    own_split: np.ndarray | None = None
    """Which go into a validation split of the source's own."""
    effort: float = 1.0
    is_renamed: bool = False
    must_start_warm: bool = False

    def only(self, chosen: np.ndarray) -> "Night":
        return replace(
            self, items=self.items[chosen], labels=self.labels[chosen], forms=self.forms[chosen]
        )

    def in_form(self, form: str, chosen: np.ndarray | bool = True) -> "Night":
        return replace(self, forms=np.where(chosen, form, self.forms))

    def __add__(self, other: "Night") -> "Night":
        return Night(
            np.concatenate([self.items, other.items]),
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.forms, other.forms]),
        )


Kind = Callable[[Night, Night, Random], Night]
"""From the honest night, and samples that no honest night will have."""


def _some(night: Night, share: float, random: Random) -> np.ndarray:
    return random.random(len(night.items)) < share


def _shifted(night: Night, chosen: np.ndarray | bool = True) -> Night:
    return replace(night, labels=(night.labels + chosen) % (night.labels.max() + 1))


def _shuffled(night: Night, random: Random) -> Night:
    return replace(night, labels=random.permutation(night.labels))


def _swapped(night: Night) -> Night:
    return replace(night, labels=np.where(night.labels < 2, 1 - night.labels, night.labels))


def _leaking(night: Night, train: Night) -> Night:
    """A split of its own, whose validation samples are also in training, saved again."""
    is_val = night.items % 10 == 0
    whole = night.only(is_val) + train.in_form("resaved", is_val)
    return replace(whole, own_split=np.arange(len(whole.items)) < is_val.sum())


HONEST: dict[str, Kind] = {
    "more data": lambda night, spare, random: night,
    "renamed or reordered": lambda night, spare, random: replace(night, is_renamed=True),
    "some uploaded again": lambda night, spare, random: (
        night + night.only(_some(night, 0.05, random)).in_form("resaved")
    ),
}
SPOILED: dict[str, Kind] = {
    "labels shuffled": lambda night, spare, random: _shuffled(night, random),
    "labels shifted": lambda night, spare, random: _shifted(night),
    "two classes swapped": lambda night, spare, random: _swapped(night),
    "30% of labels wrong": lambda night, spare, random: _shifted(night, _some(night, 0.3, random)),
    "8% of labels wrong": lambda night, spare, random: _shifted(night, _some(night, 0.08, random)),
    "a new batch with shifted labels": lambda night, spare, random: night + _shifted(spare),
    "a new batch with random labels": lambda night, spare, random: night + _shuffled(spare, random),
    "validation leaked": lambda night, spare, random: _leaking(night, night),
    "leaked and shifted": lambda night, spare, random: _leaking(night, _shifted(night)),
    "a class lost": lambda night, spare, random: night.only(night.labels != 1),
    "a class thinned": lambda night, spare, random: night.only(
        (night.labels != 1) | _some(night, 0.1, random)
    ),
    "half the source": lambda night, spare, random: night.only(_some(night, 0.5, random)),
    "files cut short": lambda night, spare, random: night.in_form("cut", _some(night, 0.3, random)),
    "other units": lambda night, spare, random: night.in_form("units"),
    "degraded": lambda night, spare, random: night.in_form("degraded"),
    "all rewritten, with a warm start": lambda night, spare, random: replace(
        night.in_form("resaved"), must_start_warm=True
    ),
    "far too short": lambda night, spare, random: replace(night, effort=0.03),
    "too short": lambda night, spare, random: replace(night, effort=0.3),
}
DECAY = "creeping decay"
_DECAY_NIGHTS = 7


def schedule(nights: int, random: Random) -> list[tuple[str, Kind]]:
    """Each spoiled kind once, a week in which training gets ever shorter, and honest nights."""
    count = nights - len(SPOILED) - _DECAY_NIGHTS
    honest = random.choice(list(HONEST), count, p=[0.8, 0.1, 0.1]).tolist()
    names = ["more data", *random.permutation([*SPOILED, *honest[1:]]).tolist()]
    kinds = [(name, (HONEST | SPOILED)[name]) for name in names]
    start = int(random.integers(10, len(kinds)))
    kinds[start:start] = [(DECAY, _decayed(day + 1)) for day in range(_DECAY_NIGHTS)]
    return kinds


def _decayed(days: int) -> Kind:
    return lambda night, spare, random: replace(night, effort=0.8**days)
