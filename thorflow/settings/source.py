"""The part of the `data` section that says how a source is read."""

from pydantic import Field

from thorflow.settings.section import Section


class SourceSettings(Section):
    validation_share: float = Field(0.1, gt=0, lt=1)
    """Share of each class that is held out, where the source has no validation split."""
    split_seed: int = Field(0, ge=0)
    """Decides which samples are held out. It is not `seed`, so that all runs of a model agree."""
    unusable_share: float = Field(0.1, ge=0, lt=1)
    """The run stops before training if more than this share of a split's images is unusable."""
