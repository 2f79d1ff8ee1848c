"""A prediction that ranks classes."""

from collections.abc import Iterable

from thorflow.workloads.predictions import Json


def ranked_prediction(likeliest_first: Iterable[tuple[str, float]]) -> Json:
    top = [{"label": label, "probability": chance} for label, chance in likeliest_first]
    return {**top[0], "top": top}


def describe_ranked(place: str, prediction: Json) -> str:
    best, *others = (f"{top['label']} ({top['probability']:.1%})" for top in prediction["top"])
    return f"{place}: {best}, then {', '.join(others[:2])}"
