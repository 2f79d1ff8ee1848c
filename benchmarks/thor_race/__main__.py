"""Writes the plans that `twin` runs on a GPU, and holds the twin's first step to Thorflow's."""

import argparse
import json
from contextlib import closing
from pathlib import Path

from benchmarks.thor_race.plans import plans
from thorflow.cluster.launch import Ranks
from thorflow.cluster.plan import ClusterPlan


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.thor_race", description=__doc__)
    parser.add_argument("cifar", type=Path, help="CIFAR-10 as train/ and test/ folders")
    parser.add_argument("plans", type=Path, help="the JSON file to write")
    arguments = parser.parse_args()
    arguments.plans.write_text(json.dumps(plans()))
    root = str(Path(__file__).parents[2])
    with closing(Ranks(ClusterPlan(device="CPU", ranks=1), {}, [root])) as rank:
        for name in ("momentum", "thor", "thor_muon"):
            job = {"name": name, "cifar": str(arguments.cifar.absolute())}
            print(name, *rank.call("benchmarks.thor_race.agreement:measure", job))


if __name__ == "__main__":
    main()
