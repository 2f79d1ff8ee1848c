import pytest

from thorflow.cli import classic
from thorflow.cli.arguments import parser
from thorflow.cli.main import main


@pytest.mark.parametrize(
    ("typed", "recipe", "overrides"),
    [
        (
            "--run_distribute=True --device_num=8 --dataset_path=/data",
            "imagenet-thor",
            {"cluster.ranks": 8, "data.source": "/data"},
        ),
        ("demo --run_distribute False --device_num 8", "demo", {"cluster.ranks": 1}),
        ("--do_train=true --do_eval=False", "imagenet-thor", {}),
    ],
)
def test_flags_as_they_are_typed(typed, recipe, overrides):
    arguments = parser().parse_args(["run", *typed.split()])
    assert (classic.recipe(arguments), classic.overrides(arguments)) == (recipe, overrides)


@pytest.mark.parametrize(
    ("typed", "message"),
    [("", "Name a recipe"), ("demo --do_train=False --do_eval=False", "nothing to do")],
)
def test_nothing_to_do_is_bad_input(capsys, typed, message):
    assert main(["run", *typed.split()]) == 2
    assert message in capsys.readouterr().err
