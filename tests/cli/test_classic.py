import pytest

from tests.cli.typed import call_made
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
    call = call_made(f"run {typed}", "commands.run")
    flags = call["classic"]
    assert (flags.recipe(call["recipe"]), flags.overrides()) == (recipe, overrides)


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("", None),
        ("--do_eval=True", True),
        ("--do_eval True", True),
        ("--do_eval NO", False),
        ("--do_eval 0", False),
    ],
)
def test_a_switch_may_have_a_value(typed, value):
    assert call_made(f"run demo {typed}", "commands.run")["classic"].do_eval is value


def test_without_training_the_latest_model_is_evaluated():
    call = call_made("run demo --do_train=False --run_distribute=False", "commands.evaluate")
    assert (call["model"], call["data"], call["ranks"]) == ("demo@latest", "builtin:digits", 1)


@pytest.mark.parametrize(
    ("typed", "message"),
    [("", "Name a recipe"), ("demo --do_train=False --do_eval=False", "nothing to do")],
)
def test_nothing_to_do_is_bad_input(capsys, typed, message):
    assert main(["run", *typed.split()]) == 2
    assert message in capsys.readouterr().err
