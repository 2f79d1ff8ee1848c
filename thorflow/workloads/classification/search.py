"""Compares pretrained networks by cross-validation of a linear head on their frozen features."""

import time

import numpy as np

from thorflow.data.dataset import PreparedDataset
from thorflow.records.transfer import Candidate, Search
from thorflow.registry.trained import stored_weights
from thorflow.training.jobs import SearchJob
from thorflow.workloads.classification.frozen import FrozenNetwork
from thorflow.workloads.classification.labels import Labels
from thorflow.workloads.classification.linear import Probe

_FIRST_ROUND = 400
_FIRST_OF_A_CLASS = 10
_GROWTH = 4
_ROUNDS = 2
_CLEAR_LEAD = 1.5
"""In standard errors of the difference."""


def search(job: SearchJob, dataset: PreparedDataset, labels: Labels) -> Search:
    """Only those that are close to the leader go on to more samples, which are in random order."""
    began = time.monotonic()
    groups = dataset.samples("train").groups
    networks = {
        index: FrozenNetwork(each.settings, stored_weights(each.model), dataset)
        for index, each in enumerate(job.entrants)
    }
    results = {}

    def cross_validate(index: int, count: int) -> np.ndarray:
        at = np.arange(count)
        network = networks[index]
        network.extract(at, only_features=True)
        network.features.save()
        logits = Probe(network.features.values[:count], labels, groups).logits
        losses = labels.fair_losses(logits, at)
        entrant = job.entrants[index]
        results[index] = Candidate(
            weights=entrant.title,
            network=entrant.model.model.name,
            samples=count,
            loss=losses.mean(),
            score=labels.score(logits, at),
        )
        return losses

    first = max(_FIRST_ROUND, _FIRST_OF_A_CLASS * labels.outputs)
    counts = sorted(
        {min(first * _GROWTH**n, len(groups), job.most_samples) for n in range(_ROUNDS)}
    )
    for count in counts:
        losses = {index: cross_validate(index, count) for index in networks}
        leader = min(losses, key=lambda index: losses[index].mean())
        gaps = {index: each - losses[leader] for index, each in losses.items()}
        networks = {index: networks[index] for index, gap in gaps.items() if not _is_clear(gap)}
        if len(networks) == 1:
            break
    if labels.is_poor(results[leader].score) and count < counts[-1]:
        cross_validate(leader, counts[-1])  # It may only have lacked examples.
    fits_poorly = labels.is_poor(results[leader].score)
    if not fits_poorly:
        if job.most_samples >= len(groups):  # Its graph is compiled now.
            networks[leader].extract(np.arange(len(groups)))
            networks[leader].features.save()
        networks[leader].activations.save()
    lead = "clearly the lowest" if len(networks) == 1 else "the lowest, though within noise"
    return Search(
        candidates=tuple(results.values()),
        chosen=leader,
        score_title=labels.score_title,
        reason=f"On {count:,} training images, its cross-validated loss is {lead}.",
        fits_poorly=fits_poorly,
        seconds=time.monotonic() - began,
    )


def _is_clear(gaps: np.ndarray) -> bool:
    return bool(gaps.mean() > _CLEAR_LEAD * gaps.std() / np.sqrt(len(gaps)))
