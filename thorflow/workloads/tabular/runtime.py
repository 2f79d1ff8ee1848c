"""Tables with two classes, as a rank sees them."""

from thorflow.data.dataset import PreparedDataset
from thorflow.models.wide_deep import TABLES, WideDeep
from thorflow.optim.groups import route
from thorflow.optim.schedules import RunLength
from thorflow.records.columns import Columns
from thorflow.settings import Settings
from thorflow.training.assemble import step_parts
from thorflow.training.jobs import EvaluateJob, PredictJob
from thorflow.training.objective import Evaluator, Objective
from thorflow.workloads.predictions import Json
from thorflow.workloads.runtime import Runtime
from thorflow.workloads.tabular.scoring import RowEvaluator, predict_rows
from thorflow.workloads.tabular.training import Rows, table_model


class TabularRuntime(Runtime):
    def objective(self, settings: Settings, dataset: PreparedDataset) -> Objective:
        return Rows(settings, dataset)

    def evaluator(self, job: EvaluateJob, dataset: PreparedDataset) -> Evaluator:
        return RowEvaluator(job, dataset)

    def predict(self, job: PredictJob) -> list[Json]:
        return predict_rows(job)

    def rehearse(self, settings: Settings) -> None:
        """The names of its parameters do not depend on the columns."""
        columns = Columns(names=("x", "y"), label="y", numeric=(), categorical=("x",))
        network = WideDeep(table_model(settings, ("no", "yes"), columns), batch=1)
        for rows in (network.wide.rows, network.deep.rows):
            rows.name = TABLES[rows.name]
        names = [weight.name for weight in network.trainable_params()]
        routes = route(names, settings.optimizer.routes, settings.optimizer.name)
        dense = {name: each for name, each in routes.items() if name not in TABLES.values()}
        step_parts(settings, network, dense, RunLength(1000, 1000), tuned=False)
