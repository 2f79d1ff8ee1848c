"""What "What is public" in docs/usage.md lists, as a flat mapping that JSON can hold."""

import inspect
import json
import pkgutil
from pathlib import Path

import yaml
from pydantic import BaseModel
from typer.core import TyperGroup, TyperOption
from typer.main import get_command

import thorflow
from thorflow.recipes.shipped import shipped_recipes

CALLABLES = [
    "thorflow:load",
    "thorflow.workloads.predicting.predictor:Predictor.predict",
    "thorflow.workloads.predicting.predictor:Predictor.stream",
    "thorflow.workloads.predicting.predictor:Predictor.close",
    "thorflow.flows.train:train.fn",
    "thorflow.flows.evaluate:evaluate.fn",
    "thorflow.deployments.automations:install",
    "thorflow.optim.sgd:Sgd.__init__",
    "thorflow.optim.thor:Thor.__init__",
    "thorflow.training.step:TrainStep.__init__",
    "thorflow.training.step:TrainStep.state",
    "thorflow.training.step:TrainStep.restore",
]
CHAIN = "thorflow.optim.chain:Chain.__init__"
UNDOCUMENTED = {
    "only",
    "first",
    "orthogonal",
    "muon",
    "clip",
    "average",
    "share_statistics",
    "shared_memory",
    "metric",
    "execution",
    "strategy",
    "pieces",
    "micro_batches",
    "watched",
    "sparse_parameters",
}
# By typer's `nargs` and `required`.
ARGUMENT_COUNTS = {(1, True): "one", (1, False): "?", (-1, True): "+", (-1, False): "*"}
OPTIONS = ["ThorOptions", "LossScaleSettings", "Fusion"]


def public_surface():
    from thorflow import settings
    from thorflow.cli.app import app
    from thorflow.errors import InputError
    from thorflow.tasks.publish_model import REFUSED_EVENT

    surface = dict(_commands(get_command(app), "thorflow"))
    surface |= _defaults(settings.Settings(), "setting ")
    for name in OPTIONS:
        surface |= _defaults(getattr(settings, name)(), f"{name}.")
    for name in CALLABLES:
        surface |= _parameters(name)
    definitions = Path(thorflow.__file__).with_name("deployments") / "prefect.yaml"
    for deployment in yaml.safe_load(definitions.read_text())["deployments"]:
        flow = deployment["entrypoint"].rpartition(".")[2]
        surface[f"deployment {flow}/{deployment['name']}"] = "exists"
    surface |= {f"recipe {name}": "exists" for name in shipped_recipes()}
    surface[f"event {REFUSED_EVENT}"] = "exists"
    surface[f"error {InputError.__name__}"] = "exists"
    return json.loads(json.dumps(surface))


def _commands(command, name, parent=None):
    context = command.context_class(command, parent, name, **command.context_settings)
    arguments = 0
    for parameter in command.get_params(context):
        if isinstance(parameter, TyperOption):
            kind = "switch" if parameter.is_flag else "takes a value"
            yield from ((f"{context.command_path} {flag}", kind) for flag in parameter.opts)
        else:
            arguments += 1
            count = ARGUMENT_COUNTS[parameter.nargs, parameter.required]
            yield f"{context.command_path} argument {arguments}", count
    if isinstance(command, TyperGroup):
        for name, subcommand in command.commands.items():
            yield from _commands(subcommand, name, context)


def _defaults(section, prefix):
    for name, value in section:
        if isinstance(value, BaseModel):
            yield from _defaults(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _parameters(name):
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    if name.endswith("Sgd.__init__"):  # It passes its other keywords on.
        passed = inspect.signature(pkgutil.resolve_name(CHAIN)).parameters.values()
        parameters = [*parameters, *(each for each in passed if each.kind == each.KEYWORD_ONLY)]
    for place, parameter in enumerate(parameters):
        if parameter.kind == parameter.VAR_KEYWORD or parameter.name in UNDOCUMENTED:
            continue
        position = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else f"position {place}"
        need = "required" if parameter.default is parameter.empty else "optional"
        yield f"{name}({parameter.name})", f"{position}, {need}"
