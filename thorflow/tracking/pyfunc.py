"""What `mlflow.pyfunc.load_model` calls. Logged models name this module, so it stays here."""

from typing import Any

import pandas as pd

import thorflow


class _Model:
    def __init__(self, version: str) -> None:
        self._predictor = thorflow.load(version)

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """A row for each prediction. It takes what `thorflow.load` does, and data frames."""
        if isinstance(model_input, pd.DataFrame):
            if self._predictor.takes_rows:
                cells = model_input.astype(object).where(model_input.notna(), None)
                model_input = cells.to_dict("records")
            else:
                model_input = model_input.iloc[:, 0].tolist()
        answers = self._predictor.predict(model_input)
        return pd.DataFrame(answers if isinstance(answers, list) else [answers])


def _load_pyfunc(path: str) -> _Model:
    return _Model(path)
