"""What a training run asks for, and the settings that follow from that and from its past."""

from dataclasses import dataclass
from typing import Any

from thorflow.flows.precedence import KEY_OF_PARAMETER, Overrides, Values, stack_overrides
from thorflow.flows.this_run import ThisRun, parameters_of
from thorflow.recipes.keys import AUTO, by_key
from thorflow.recipes.load import load_settings, load_with_defaults, with_values
from thorflow.recipes.parse import parse_overrides
from thorflow.registry.runs import Run
from thorflow.settings import Settings
from thorflow.settings.stored import NO_EFFECT_ON_WEIGHTS
from thorflow.tasks.recall_settings import recall_settings
from thorflow.tasks.stage import log
from thorflow.workloads.jobs import plan_run

_FOLLOW_THE_RECIPE = {"name", *NO_EFFECT_ON_WEIGHTS} - {"data.source"}
_ALWAYS_SHOWN = {
    "store", "name", "seed", "data.source", "model.name", "optimizer.name", "train.epochs",
    "train.batch_size",
}  # fmt: skip


@dataclass(frozen=True)
class Request:
    recipe: str
    flow_run_id: str
    settings: Settings
    """As the recipe and the parameters have them now."""
    given: set[str]
    """The keys that the parameters set, and the default optimizer's. A retry names the optimizer,
    and would otherwise lose them."""
    own: set[str]
    """The keys that the run changes itself, against its deployment or the run that it copies."""
    original: Run | None
    """The run that it copies."""

    @classmethod
    def read(cls, parameters: Values, this: ThisRun) -> "Request":
        recipe = parameters["recipe"]
        flow_run_id = str(this.flow_run.id)
        original = None
        cleared = set()
        if original_id := parameters["settings_of"]:
            # A copy's parameters are whole, so its deployment adds nothing else.
            copied = parameters_of(original_id)
            stack = _overrides_of_copy(parameters, copied)
            cleared = _keys(*stack_overrides(copied, {})) - _keys(*stack)
            # An emptied field stands for what its hint says, which is the deployment's value.
            deployed = _values_of(cleared & {*KEY_OF_PARAMETER.values()}, this.deployed)
            stack = stack._replace(inherited_overrides={**deployed, **stack.inherited_overrides})
            if copied["recipe"] == recipe:
                run_id = copied.get("run_id") or original_id
                original = Run(copied["store"], copied["name"], run_id)
        else:
            stack = stack_overrides(parameters, this.deployed)
        settings, defaults = load_with_defaults(recipe, *stack)
        settings = settings.model_copy(update={"run_id": settings.run_id or flow_run_id})
        own = _keys(stack.own_overrides, stack.own_named) | cleared
        return cls(recipe, flow_run_id, settings, _keys(*stack) | defaults, own, original)

    def kept(self) -> dict[str, Any]:
        """The recorded values that hold, though the recipe or the deployment has others now."""
        if self.settings.restart_from in ("scratch", "prepare"):
            return {}
        settings = self.settings
        recorded, is_own = recall_settings(Run.of(settings), self.original)
        if recorded is None:
            return {}
        values = by_key(recorded)
        # A copy may have other data, so it works these out anew.
        worked_out = {key: values.pop(key) for key in settings.automatic if key in values}
        if settings.workload is None and values["workload"]:  # It followed from the labels.
            worked_out["workload"] = values.pop("workload")
        if settings.exchange.scale_up:  # The record has it worked into the batch.
            settings = settings.for_ranks(plan_run(settings).ranks)
        now = by_key(settings)
        kept = {
            key: value
            for key, value in values.items()
            if value != now[key] and key not in self.own and not _follows_the_recipe(key)
        }
        if kept:
            changes = (f"{key} stays {value}, and is not {now[key]}" for key, value in kept.items())
            log.warning("The run keeps the settings that were recorded: %s.", "; ".join(changes))
        if is_own:
            kept |= worked_out
        if "train.batch_size" in kept:
            kept["exchange.scale_up"] = False
        return kept

    def settings_with(self, kept: Values) -> Settings:
        return with_values(self.settings, kept)

    def whole_parameters(self, kept: Values) -> dict[str, Any]:
        """Those that give the same settings to a retry or a copy, without the deployment."""
        shown = self.given | kept.keys() | _ALWAYS_SHOWN
        values = by_key(self.settings_with(kept)) | dict.fromkeys(self.settings.automatic, AUTO)
        values = {key: value for key, value in values.items() if key in shown}
        named = {
            name: values.pop(key)
            for name, key in KEY_OF_PARAMETER.items()
            if values.get(key) is not None and key not in self.settings.automatic
        }
        return {
            "recipe": self.recipe,
            **named,
            "overrides": values,
            "settings_of": self.flow_run_id,
        }


def _overrides_of_copy(parameters: Values, copied: Values) -> Overrides:
    still_there = parameters.get("overrides") or {}
    overrides = {key: value for key, value in copied["overrides"].items() if key in still_there}
    return stack_overrides(parameters, {**copied, "overrides": overrides})


def _values_of(keys: set[str], deployed: Values) -> Values:
    if not (set_there := keys & _keys(*stack_overrides(deployed, deployed))):
        return {}
    values = by_key(load_settings(deployed["recipe"], *stack_overrides(deployed, deployed)))
    return {key: values[key] for key in set_there}


def _keys(*overrides: Values) -> set[str]:
    return {assignment.key for each in overrides for assignment in parse_overrides(each)}


def _follows_the_recipe(key: str) -> bool:
    return key in _FOLLOW_THE_RECIPE or key.partition(".")[0] in _FOLLOW_THE_RECIPE
