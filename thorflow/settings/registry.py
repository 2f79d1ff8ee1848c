"""The `promotion` and `retention` sections."""

from pydantic import Field

from thorflow.settings.section import Section, Share


class PromotionSettings(Section):
    floor: Share | None = None
    """Lowest top-1 or AUC of a champion. By default it must beat guessing."""
    tolerance: Share = 0.005
    """Top-1 or AUC that champions may lose, all together, since the best of them."""
    class_tolerance: Share | None = None
    """The same for each class."""


class RetentionSettings(Section):
    keep_runs: int | None = Field(None, ge=1)
    """Finished runs of this name that keep their checkpoints and dataset. By default, all."""
    keep_versions: int | None = Field(None, ge=1)
    """Newest versions to keep, besides those that an alias or a run needs. By default, all."""
    unfinished_days: float = Field(14, gt=0, le=100_000)
    """An unfinished run that began longer ago than this counts as abandoned."""
