"""What a step on the standard operators costs the host: launches, bytes and time in Python."""

import argparse
import json
import re
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

from thorflow.cluster.launch import call_on_ranks
from thorflow.recipes.load import load_settings

# They order a graph or arrange its values, and are no kernels.
STRUCTURE = {"Depend", "Load", "MakeTuple", "TupleGetItem", "UpdateState", "make_list", "Return"}
VIEWS = {"Reshape", "ExpandDims", "Squeeze"}
"""They give the same memory another shape."""
_TIMED_STEPS = 300
_GRAPHS = ("_plain", "_update")


def operators_in(file: Path) -> Counter[str]:
    names = re.findall(r"^ *%\d+\(.*?\) = (?:PrimFunc_)?(\w+)", file.read_text(), re.MULTILINE)
    return Counter(name for name in names if name not in STRUCTURE)


def measure(job: dict[str, Any]) -> dict[str, Any]:
    """In each of two ranks, whose graphs MindSpore saves."""
    import mindspore as ms
    import numpy as np
    from mindspore import Tensor

    from thorflow.optim.schedules import RunLength
    from thorflow.parallel.collectives import world
    from thorflow.training.loss import SmoothedCrossEntropy
    from thorflow.workloads.classification.training import build_step

    as_on_a_device = {
        "cluster.kernels": "standard",
        "cluster.device": "CPU",
        "cluster.decoding_processes": 1,
        "optimizer.thor.inversion": "products",
    }
    settings = load_settings(job["recipe"], as_on_a_device, job["overrides"])
    step = build_step(settings, 1000, RunLength(5004, 5004))
    # No count depends on the images' size or number.
    images = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
    batch = Tensor(images), Tensor(np.zeros(2, np.int32))
    folder = Path(job["graphs"], f"rank_{world()[0]}")

    def compiled_by(work: Any) -> Counter[str]:
        before = set(folder.glob("*validate*.ir"))
        work()
        return sum(map(operators_in, set(folder.glob("*validate*.ir")) - before), Counter())

    with mock.patch.object(step, "_observes", return_value=False):
        plain = compiled_by(lambda: step(*batch))
    loss, network = SmoothedCrossEntropy(0.1), step.network

    def forward(images: Tensor, labels: Tensor) -> Tensor:
        return loss(network(images), labels)

    gradients = ms.grad(forward, None, network.trainable_params())
    bare = compiled_by(lambda: ms.jit(gradients)(*batch))
    extra = plain - bare
    result = {
        "gradient_bytes": sum(weight.nbytes for weight in step.optimizer.weights),
        "bare": sum(count for name, count in bare.items() if name not in VIEWS),
        "launches": sum(count for name, count in extra.items() if name not in VIEWS),
        "views": sum(extra[name] for name in VIEWS),
        "by_kind": dict(extra.most_common()),
    }
    if settings.optimizer.name == "thor":  # On CPU, `thor_muon` always inverts on the host.
        result |= _refresh(step)
    return result | _python(step, batch)


def _refresh(step: Any) -> dict[str, int]:
    """On made-up moments of the right shapes."""
    import numpy as np
    from mindspore import Tensor

    def moments(shape: tuple[int, ...]) -> np.ndarray:
        return np.ones(2) if len(shape) == 1 else np.broadcast_to(np.eye(shape[-1]), shape)

    probes = [Tensor(moments(p.shape).astype(np.float32)) for p in step.optimizer.observer.probes()]
    read, as_numpy = [], Tensor.asnumpy

    def counting(tensor: Tensor) -> np.ndarray:
        read.append(tensor.nbytes)
        return as_numpy(tensor)

    with mock.patch.object(Tensor, "asnumpy", counting):
        step.optimizer.observer.observe(0, tuple(probes), 1.0, 1)
    factors = sum(probe.nbytes for probe in probes)
    return {"factor_bytes": factors, "bytes_to_host": sum(read), "reads": len(read)}


def _python(step: Any, batch: tuple[Any, ...]) -> dict[str, float]:
    """Thorflow's own, with each graph's call replaced by its last result."""
    for name in _GRAPHS:
        graph, kept = getattr(step, name), []

        def once(*tensors: Any, graph: Any = graph, kept: list[Any] = kept) -> Any:
            if not kept:
                kept.append(graph(*tensors))
            return kept[0]

        setattr(step, name, once)
    seconds = []
    with mock.patch.object(step.optimizer.observer.clock, "next_step", 10**9):
        for _ in range(_TIMED_STEPS):
            began = time.thread_time()
            step.compiles_next(*batch)
            step(*batch)
            seconds.append(time.thread_time() - began)
    return {"python_ms": 1000 * statistics.mean(seconds[1:])}


def count(recipe: str, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as graphs:
        saving = {
            "MS_DEV_SAVE_GRAPHS": "1",
            "MS_DEV_SAVE_GRAPHS_PATH": graphs,
            "MS_DEV_DUMP_IR_PASSES": "validate",
        }
        job = {"recipe": recipe, "overrides": overrides or {}, "graphs": graphs}
        return call_on_ranks("benchmarks.lean_step:measure", job, 2, saving)[0]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.lean_step", description=__doc__)
    parser.add_argument("recipe", nargs="?", default="imagenet-thor")
    print(json.dumps(count(parser.parse_args().recipe), indent=1))


if __name__ == "__main__":
    main()
