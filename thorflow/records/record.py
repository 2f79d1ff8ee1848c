"""What every stored record shares."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Unlike a setting it has no range to keep: what was once stored must always open."""

    model_config = ConfigDict(frozen=True, from_attributes=True, defer_build=True)
