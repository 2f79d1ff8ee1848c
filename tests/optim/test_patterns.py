"""What training would refuse of a recipe's patterns is refused without data."""

import subprocess
import sys

import pytest

from thorflow.errors import InputError
from thorflow.recipes.load import load_settings
from thorflow.training.jobs import DryRunJob
from thorflow.workloads.on_ranks import dry_run_json

pytestmark = pytest.mark.usefixtures("mindspore_here")


def dry_run(recipe, changes):
    job = DryRunJob(settings=load_settings(recipe, changes), sources={})
    return dry_run_json(job.model_dump())


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        ("cifar10-sgd", {"optimizer.no_decay": ["*.gamma"]}, "no_decay pattern"),
        ("cifar10-sgd", {"optimizer.routes": {"wide.*": "ftrl"}}, "routes pattern"),
        (
            "cifar10-sgd",
            {"optimizer.rate_factors": {"layer1.*": 2}, "train.frozen_stages": 1},
            "rate_factors pattern",
        ),
        ("cifar10-sgd", {"optimizer.routes": {"bn1.*": "thor"}}, "THOR found no"),
        ("wide-deep", {"optimizer.rate_factors": {"deep.rows": 2}}, "rate_factors pattern"),
    ],
)
def test_a_pattern_is_refused_until_it_fits(recipe, changes, message):
    with pytest.raises(InputError, match=message):
        dry_run(recipe, changes)
    fitting = {"optimizer.no_decay": ["deep.table" if recipe == "wide-deep" else "layer1.*"]}
    assert dry_run(recipe, fitting) is None


def test_without_patterns_nothing_is_started_or_loaded():
    script = (
        "import resource, sys;"
        "from thorflow.doctor.patterns import check_patterns;"
        "from thorflow.recipes.load import load_settings;"
        "used = lambda: resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt;"
        "before = used(); check_patterns(load_settings('cifar10-thor'));"
        "print(used() - before, 'mindspore' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0 False\n"
