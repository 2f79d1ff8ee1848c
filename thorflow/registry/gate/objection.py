"""Why a candidate is refused."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Objection:
    """Each part is one sentence, so that a refusal can stay short."""

    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem} {self.remedy}"
