"""The `promotion` and `retention` sections."""

from pydantic import Field

from thorflow.settings.section import Section, Share


class PromotionSettings(Section):
    metric: str | None = None
    """What the gate, `train.keep_best` and `train.patience` go by: `top1`, `macro_recall` or
    `macro_f1`, for a table with two classes also `auc` or `loss`, for a number `mae` or `rmse`, and
    for detection `map` or `map50`. [The gate](gate.md) has the defaults."""
    floor: float | None = Field(None, ge=0)
    """The worst score that a champion may have. By default, its whole confidence interval must
    be better than guessing. With 0, it may even leave a class out of its answers."""
    tolerance: float = Field(0.005, ge=0)
    """How far a candidate may score below the champion. Successive champions' losses add up.
    For a number, it is a share of the champion's error."""
    margin: float | None = Field(None, ge=0)
    """The true loss that the validation data must rule out, or the night is too close to call. By
    default `tolerance` plus 0.015, or for a loss or an error plus 5% of the champion's."""
    class_tolerance: Share | None = None
    """Like `tolerance`, but for the accuracy of each class."""
    new_class_tolerance: Share = 0.03
    """Share of the old classes' images that a candidate may mistake for its new classes."""
    dropped_classes: tuple[str, ...] = ()
    """Classes of the champion that a candidate may lack."""
    max_shrinkage: Share = 0.2
    """Share of the champion's data that may be lost. One class may lose a half, if that is more."""
    max_relabelled: Share = 0.1
    """Share of the champion's samples that may have another label now."""
    min_samples: int = Field(30, ge=1)
    """The gate needs at least this many different validation samples that were not trained on."""
    min_class_coverage: Share = 0.66
    """Share of the classes that the validation data must have samples of."""


class RetentionSettings(Section):
    keep_runs: int | None = Field(None, ge=1)
    """Finished runs of this name that keep their checkpoints, and their dataset even if their
    version goes. By default, checkpoints go at publishing, and every dataset stays."""
    keep_versions: int | None = Field(None, ge=1)
    """Newest versions to keep, besides those that an alias or a run needs. By default, all."""
    feature_days: float = Field(30, ge=0, le=100_000)
    """Frozen features that no run has read for this long are removed."""
    unfinished_days: float = Field(14, gt=0, le=100_000)
    """An unfinished run that began longer ago than this counts as abandoned."""
