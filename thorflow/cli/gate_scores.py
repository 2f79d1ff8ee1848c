"""The score that the gate goes by, from what published versions hold. No model is run."""

import numpy as np

from thorflow.cli.summaries import Result
from thorflow.errors import CorruptError, InputError
from thorflow.registry.gate import bootstrap
from thorflow.registry.gate.ancestry import seen_by
from thorflow.registry.gate.measure import Answers, Measure
from thorflow.registry.versions import ModelVersion
from thorflow.workloads.catalog import workload_named


def own_score(version: ModelVersion, measure: Measure) -> Result | None:
    """On the validation samples that it has not seen."""
    scores = version.record.metrics
    if scores is None:
        return None
    name = measure.metric.name
    value = scores.metrics.get(name)
    samples = scores.samples
    left_out = scores.left_out.total if scores.left_out else 0
    # Release 0.1 recorded a score on all samples.
    if scores.left_out is None and (answers := _unseen_answers(version)):
        samples = len(answers.samples)
        left_out = max(0, scores.samples - samples)
        value = measure.score(answers).value if measure.can_score(answers.samples) else None
    return {"metric": name, "value": value, "samples": samples, "left_out": left_out}


def paired_scores(a: ModelVersion, b: ModelVersion, measure: Measure) -> Result | None:
    """On the validation samples that both have, with the same label, and neither has seen."""
    first = _unseen_answers(a)
    second = _unseen_answers(b)
    if first is None or second is None or a.record.workload != b.record.workload:
        return None
    shared = set(a.record.classes) & set(b.record.classes)
    _, in_first, in_second = np.intersect1d(
        first.samples.labelled_ids(), second.samples.labelled_ids(), return_indices=True
    )
    first = first[in_first].about(shared)
    second = second[in_second].about(shared)
    if not measure.can_score(second.samples):
        return None
    return {
        "metric": measure.metric.name,
        "samples": len(second.samples),
        "a": measure.score(first).value,
        "b": measure.score(second).value,
        "gain": bootstrap.gain(measure, second, first).model_dump(),
    }


def _unseen_answers(version: ModelVersion) -> Answers | None:
    try:
        seen = seen_by(version, workload_named(version.record.workload).read_samples)
    except (CorruptError, InputError):
        return None
    if seen is None or seen.outputs is None:
        return None
    unseen = seen.val.first_copies() & ~seen.has_seen(seen.val)
    return Answers(version.ref, seen.val, seen.outputs)[unseen]
