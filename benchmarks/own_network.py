"""The speed of a plain-`nn` ResNet-20 as `model.name`, beside Thorflow's own ResNet-20.

The two take turns in one run, on made-up 32 px images in batches of 128, with SGD.
"""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.steps import medians
from thorflow.cluster.launch import Ranks
from thorflow.cluster.plan import ClusterPlan
from thorflow.recipes.load import load_settings

BATCH = 128
_ROOT = Path(__file__).parents[1]
_NETWORKS = {"ours": "resnet20", "plain": f"{_ROOT}/benchmarks/plain_resnet.py:build"}


def images_per_second(steps: int = 4, rounds: int = 15) -> dict[str, float]:
    common = {
        "train": {"batch_size": BATCH},
        "model.zero_init_residual": False,
        "optimizer.rate.peak": 1e-4,
    }
    with ExitStack() as running:
        sides = {}
        for side, name in _NETWORKS.items():
            settings = load_settings("cifar10-sgd", common, {"model.name": name})
            rank = Ranks(ClusterPlan(device="CPU", ranks=1), import_path=[str(_ROOT)])
            running.enter_context(closing(rank))
            job = {"settings": settings.model_dump(), "classes": 10, "pin": False}
            rank.call("benchmarks.rank_side:start", job)
            sides[side] = partial(_step_seconds, rank, steps)
            sides[side]()  # compiles every graph
        return {side: BATCH / seconds for side, seconds in medians(rounds, **sides).items()}


def _step_seconds(rank: Ranks, steps: int) -> float:
    job = {"steps": steps, "refresh": None}
    return rank.call("benchmarks.rank_side:measure", job)[0]["seconds"]
