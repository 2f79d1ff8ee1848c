"""The flags of MindSpore's classic ResNet-50 scripts, as `thorflow run` takes them."""

import logging
from dataclasses import dataclass
from typing import Any

from typer import BadParameter

from thorflow.errors import InputError

RECIPE = "imagenet-thor"
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassicFlags:
    """A flag that was not given is None."""

    run_distribute: bool | None = None
    do_train: bool | None = None
    do_eval: bool | None = None
    device_num: int | None = None
    dataset_path: str | None = None

    @property
    def only_evaluate(self) -> bool:
        return self.do_train is False

    def recipe(self, named: str | None) -> str:
        if named is None and self == ClassicFlags():
            raise InputError("Name a recipe, as in: thorflow run demo")
        return named or RECIPE

    def overrides(self) -> dict[str, Any]:
        ranks = 1 if self.run_distribute is False else self.device_num
        if self.device_num not in (None, ranks):
            log.warning("--run_distribute is False, so one rank runs, not --device_num's number.")
        if self.do_eval is False:
            if self.do_train is False:
                raise InputError(
                    "--do_train and --do_eval are both False, which leaves nothing to do."
                )
            log.info("--do_eval is False, but the model is evaluated: publishing needs its score.")
        values = {"cluster.ranks": ranks, "data.source": self.dataset_path}
        return {key: value for key, value in values.items() if value is not None}


def truth(flag: str, text: str | None) -> bool | None:
    if text is None:
        return None
    if (value := _TRUTH.get(text.strip().lower())) is None:
        raise BadParameter(f"{text!r} is neither True nor False.", param_hint=flag)
    return value
