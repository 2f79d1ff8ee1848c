"""When factors are refreshed, and which layers are then inverted."""

import numpy as np

from thorflow.settings import MuonSettings, ThorOptions


def refreshing(muon: MuonSettings) -> ThorOptions:
    """How `thor_muon` refreshes. Its heavy damping needs only about 15 in a run of 1,000 steps."""
    return ThorOptions(
        block_size=muon.block_size,
        interval=10,
        interval_growth=1.25,
        invert_above=0,
        running_average=0.3,
        factor_patches=4096,
        relative_damping=(muon.damping, muon.damping),
    )


class RefreshClock:
    """A fixed or growing interval. A refresh that a non-finite step missed stays due."""

    def __init__(self, interval: int, growth: float, longest: int | None) -> None:
        self.growth = growth
        self.longest = max(interval, longest) if longest else np.inf
        self.next_step = np.zeros((), np.int64)
        self.interval = np.array(interval, np.float64)
        self.refreshes = np.zeros((), np.int64)

    def due(self, step: int) -> bool:
        return bool(step >= self.next_step)

    def refreshed(self, step: int) -> None:
        self.next_step[...] = step + round(float(self.interval))
        self.interval[...] = min(self.interval * self.growth, self.longest)
        self.refreshes += 1


class TraceRule:
    """Decides by Δ, the relative change of tr(F + λI) since a layer's last inversion.

    Δ > `invert_above` inverts anew, Δ < `freeze_below` ends the layer's refreshes, and anything
    between keeps the old inverse for now.
    """

    def __init__(self, sizes: list[int], invert_above: float, freeze_below: float) -> None:
        self.sizes = sizes
        self.invert_above = invert_above
        self.freeze_below = freeze_below
        self.traces = np.full(len(sizes), np.nan)
        self.frozen = np.zeros(len(sizes), bool)
        self.since_inversion = np.array(True)
        """False in a run whose checkpoints compare tr(F) with that of the last refresh."""

    def live(self) -> list[int]:
        return [int(layer) for layer in np.flatnonzero(~self.frozen)]

    def should_invert(self, layer: int, trace: float, damping: float) -> bool:
        before = float(self.traces[layer])
        added = damping * self.sizes[layer]
        now = trace + added
        if not self.since_inversion:
            before += added
            self.traces[layer] = trace
        # Both thresholds at 0 mean no rule.
        inverts = bool(np.isnan(before)) or self.invert_above == self.freeze_below == 0
        if not inverts:
            change = abs(now - before)
            self.frozen[layer] = change < self.freeze_below * before
            inverts = change > self.invert_above * before
        if inverts and self.since_inversion:
            self.traces[layer] = now
        return inverts
