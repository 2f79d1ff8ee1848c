"""What "What is public" in docs/usage.md lists, as a flat mapping that JSON can hold."""

import argparse
import inspect
import json
import pkgutil
from pathlib import Path

import yaml
from pydantic import BaseModel

import thorflow

CALLABLES = [
    "thorflow.flows.train:train.fn",
    "thorflow.flows.evaluate:evaluate.fn",
    "thorflow.deployments.automations:install",
    "thorflow.optim.sgd:Sgd.__init__",
    "thorflow.optim.thor:Thor.__init__",
    "thorflow.training.step:TrainStep.__init__",
    "thorflow.training.step:TrainStep.state",
    "thorflow.training.step:TrainStep.restore",
]
UNDOCUMENTED = {
    "only",
    "metric",
    "execution",
    "strategy",
    "pieces",
    "micro_batches",
    "watched",
    "sparse_parameters",
}
OPTIONS = ["ThorOptions", "LossScaleSettings", "Fusion"]


def public_surface():
    from thorflow import settings
    from thorflow.cli.arguments import parser
    from thorflow.recipes.load import shipped_recipes
    from thorflow.tasks.publish_model import REFUSED_EVENT

    surface = dict(_commands(parser(), "thorflow"))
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
    return json.loads(json.dumps(surface))


def _commands(parser, prefix):
    positionals = 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from _commands(command, f"{prefix} {name}")
        elif action.option_strings:
            for flag in action.option_strings:
                yield f"{prefix} {flag}", "switch" if action.nargs == 0 else "takes a value"
        else:
            positionals += 1
            yield f"{prefix} argument {positionals}", action.nargs or "one"


def _defaults(section, prefix):
    for name, value in section:
        if isinstance(value, BaseModel):
            yield from _defaults(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _parameters(name):
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    for place, parameter in enumerate(parameters):
        if parameter.kind == parameter.VAR_KEYWORD or parameter.name in UNDOCUMENTED:
            continue
        position = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else f"position {place}"
        need = "required" if parameter.default is parameter.empty else "optional"
        yield f"{name}({parameter.name})", f"{position}, {need}"
