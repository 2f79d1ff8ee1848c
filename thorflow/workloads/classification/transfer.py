"""`train.fit_head`: a run starts from a fitted last layer, and ends no worse than that."""

import logging

import numpy as np

from thorflow.cluster.heartbeat import heart
from thorflow.data.dataset import PreparedDataset
from thorflow.models.family import family_of
from thorflow.parallel.collectives import sum_arrays, world
from thorflow.parallel.state import State
from thorflow.records.model import ModelRef, ModelSpec
from thorflow.records.transfer import HeadCheck
from thorflow.registry.label_review import FILE, LabelReview
from thorflow.registry.trained import stored_weights
from thorflow.settings import Settings
from thorflow.training.objective import Ending
from thorflow.workloads.classification.frozen import FrozenNetwork
from thorflow.workloads.classification.labels import Labels
from thorflow.workloads.classification.linear import Head, Probe
from thorflow.workloads.classification.planner import held_for_the_check
from thorflow.workloads.classification.strangers import strangeness

log = logging.getLogger(__name__)


class Transfer:
    """All ranks make one together."""

    def __init__(
        self,
        settings: Settings,
        dataset: PreparedDataset,
        labels: Labels,
        model: ModelSpec,
        parent: ModelRef,
    ) -> None:
        self._labels = labels
        self._weights = stored_weights(parent)
        self._head = family_of(settings.model.name).head
        samples = dataset.samples("train")
        self._groups = samples.groups
        held = held_for_the_check(samples)
        self._held = np.flatnonzero(held)
        self.trained_on = np.flatnonzero(~held)
        self.network = network = FrozenNetwork(settings, self._weights, dataset)
        rank, ranks = world()
        network.extract(np.arange(rank, len(samples), ranks))
        network.features.save()
        network.activations.save()
        heart.expect_delay()
        sum_arrays([np.zeros(1, np.float32)])  # Then the store has the other ranks' shares.
        network.extract(np.arange(len(samples)))
        self._probe = Probe(network.features.values, labels, samples.groups)
        # A number's scale is another each night.
        is_known = (parent.workload, parent.classes) == (model.workload, model.classes)
        self._keeps_head = is_known and not settings.train.new_head and model.calibration is None
        self._start = self._fitted(self.trained_on)

    def first_weights(self) -> State:
        return self._named(self._start)

    def end(self, weights: State) -> Ending:
        logits = self._probe.logits
        labels = self._labels
        review = LabelReview(
            doubts=labels.doubts(logits).tolist(),
            strangeness=strangeness(self.network.features.values, self._groups).tolist(),
            given=labels.given(),
            likely=labels.likely(logits),
        )
        check = self._check(weights) if len(self._held) else None
        if check and check.kept_frozen:
            head = self._named(self._fitted(np.arange(len(logits))))
            weights = {name: (self._weights | head)[name] for name in weights}
        return Ending(weights, {FILE: review.model_dump_json().encode()}, check)

    def _check(self, weights: State) -> HeadCheck:
        """The samples are few, so the score and the loss must both speak for the start."""
        labels = self._labels
        at = self._held
        frozen = self.network.features.values[at] @ self._start.weight.T + self._start.bias
        trained = self.network.logits(weights, at)
        before, after = (labels.score(logits, at) for logits in (frozen, trained))
        has_fallen = after < before if labels.higher_is_better else after > before
        rise = (labels.fair_losses(trained, at) - labels.fair_losses(frozen, at)).mean()
        log.debug("On the held samples, training changed the loss by %+.4f.", rise)
        return HeadCheck(
            samples=len(at),
            score_title=labels.score_title,
            frozen=before,
            trained=after,
            kept_frozen=has_fallen and rise > 0,
        )

    def _fitted(self, places: np.ndarray) -> Head:
        if self._keeps_head:
            return Head(*(self._weights[f"{self._head}.{part}"] for part in Head._fields))
        return self._probe.head(places)

    def _named(self, head: Head) -> State:
        return {f"{self._head}.{part}": values for part, values in head._asdict().items()}
