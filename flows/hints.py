"""Says in the training form what each field stands for while it is empty.

The values are not typed in for the user: they would then win over another recipe, or an edit.
"""

import copy

from prefect import get_client
from prefect.client.schemas.actions import DeploymentUpdate

from thorflow.flows.precedence import KEY_OF_PARAMETER, stack_overrides
from thorflow.recipes.keys import by_key
from thorflow.recipes.load import load_settings

_TRAINING = ("train/on-demand", "train/nightly")
_HINT = "If empty: "
_END_OF_HINT = " — "
_UNSET = {
    "run_id": "a new run",
    "ranks": "one on CPU, else the accelerators",
    "start_from": "new weights",
}


def refresh_hints() -> None:
    with get_client(sync_client=True) as client:
        for deployment in map(client.read_deployment_by_name, _TRAINING):
            parameters = deployment.parameters
            values = by_key(
                load_settings(parameters["recipe"], *stack_overrides(parameters, parameters))
            )
            schema = copy.deepcopy(deployment.parameter_openapi_schema or {})
            for name, key in KEY_OF_PARAMETER.items():
                field = schema["properties"][name]
                meaning = field["description"].rpartition(_END_OF_HINT)[2]
                field["description"] = _HINT + _in_words(name, values[key]) + _END_OF_HINT + meaning
            if schema != deployment.parameter_openapi_schema:
                update = DeploymentUpdate(parameter_openapi_schema=schema)
                client.update_deployment(deployment.id, update)


def _in_words(name: str, value: object) -> str:
    if value is None:
        return _UNSET.get(name, "none")
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value)
