"""`doctor --train`: whether the devices compute what they should, and how fast."""

import contextlib
import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any

from thorflow.cluster import calls
from thorflow.cluster.plan import ClusterPlan
from thorflow.doctor.finding import Finding, judge, trying
from thorflow.errors import OutOfMemoryError
from thorflow.settings import Settings
from thorflow.storage.folder import Folder
from thorflow.workloads.catalog import workload_of
from thorflow.workloads.jobs import plan_run

# Ascend rounds a float32 convolution's inputs to about three digits.
_TOLERANCE = {"CPU": 1e-4, "GPU": 1e-2, "Ascend": 1e-2}
_MOST_PIXELS_ON_CPU = 2**17
_PUBLISHED_MS = 20.4
_MOSTLY = 0.8
_SEND = "Please send us the report."


def check_training(settings: Settings) -> Iterator[Finding]:
    plan = plan_run(settings)
    settings = settings.for_ranks(plan.ranks)
    yield from trying("Collectives", _SEND, partial(_collectives, plan))
    yield from trying("Overflow", _SEND, partial(_overflow, plan))
    yield from trying("THOR", _SEND, partial(_thor_and_resume, plan, settings.store))
    yield from trying("Step time", _SEND, partial(_step_time, plan, settings))


def _ask(plan: ClusterPlan, function: str, **job: Any) -> list[Any]:
    return calls.call(plan, f"thorflow.doctor.on_ranks:{function}", job)


def _collectives(plan: ClusterPlan) -> Iterator[Finding]:
    answers = _ask(plan, "collectives")
    detail = "{megabytes:.0f} MB summed in {seconds:.3f} s, from and to the host".format(
        **answers[0]
    )
    if len(answers) == 1:
        detail = "one rank needs none"
    yield judge("Collectives", all(answer["right"] for answer in answers), detail, _SEND)


def _overflow(plan: ClusterPlan) -> Iterator[Finding]:
    is_seen = all(_ask(plan, "overflow"))
    detail = f"a forced overflow in float16 {'shows' if is_seen else 'passes as finite'}"
    remedy = "This device saturates, so bad steps would be taken. Use an Ascend 910B or later."
    yield judge("Overflow", is_seen, detail, remedy)


def _thor_and_resume(plan: ClusterPlan, store: str) -> Iterator[Finding]:
    folder = Folder(store) / f"doctor-{uuid.uuid4().hex}"
    try:
        answers = _ask(plan, "thor_and_resume", folder=folder.url)
    finally:
        with contextlib.suppress(OSError):
            folder.remove()
    for name, key, other in (
        ("THOR", "thor", "NumPy's"),
        ("Resume", "resume", "an undisturbed one"),
    ):
        error = max(answer[key] for answer in answers)
        detail = f"a step differs from {other} by {error:.1e}"
        yield judge(name, error <= _TOLERANCE[plan.device], detail, _SEND)


def _step_time(plan: ClusterPlan, settings: Settings) -> Iterator[Finding]:
    images = settings.train.batch_size // plan.ranks
    size = settings.data.preprocessing.size
    images = min(images, settings.train.micro_batch or images)
    if plan.device == "CPU":
        images = min(images, max(4, _MOST_PIXELS_ON_CPU // size**2))
    sink = settings.cluster.sink_data and plan.device != "CPU"
    job = {"settings": settings.model_dump(), "images": images, "sink": sink}
    try:
        answer = _ask(plan, "step_time", **job)[0]
    except OutOfMemoryError as error:
        yield judge(
            "Step time",
            False,
            str(error),
            workload_of(settings).memory_remedy(settings, plan.ranks),
        )
        return
    if answer is None:  # Its network follows from the data.
        return
    detail = (
        f"{1000 * answer['seconds']:,.1f} ms for {settings.model.name} with {images} images a "
        f"rank, after {answer['compiling']:.0f} s of compiling. "
        f"{answer['skipped']} step(s) were not finite. The published step of imagenet-thor takes "
        f"{_PUBLISHED_MS} ms on an Ascend 910, with 32 images. "
        + describe_limit(answer["seconds"], answer["host_seconds"], answer["input_seconds"])
    )
    remedy = "Lower train.loss_scale.initial, or change train.precision."
    yield judge("Step time", answer["skipped"] < answer["steps"], detail, remedy)


def describe_limit(step: float, host: float | None, decoding: float | None) -> str:
    """`host` is the time of a step with next to no images."""
    parts = []
    if host is not None:
        parts.append(f"Launching and exchanging take about {1000 * host:,.1f} ms.")
    if decoding is not None:
        parts.append(f"Decoding a batch takes about {1000 * decoding:,.1f} ms.")
    if decoding is not None and decoding > step:
        parts.append("Input limits it: give it more cores, or set data.stored_side.")
    elif host is None:
        parts.append("With so few images, the host's share can't be told from the device's.")
    elif host > _MOSTLY * step:
        parts.append("The host limits it: a larger batch would cost little more.")
    else:
        parts.append("The device limits it.")
    return " ".join(parts)
