"""Tables, as a rank sees them."""

from thorflow.data.dataset import PreparedDataset
from thorflow.optim.schedules import RunLength
from thorflow.settings import Settings
from thorflow.training.assemble import assemble_optimizer
from thorflow.training.jobs import EvaluateJob, PredictJob
from thorflow.training.objective import Evaluator, Objective
from thorflow.workloads.predictions import Json
from thorflow.workloads.runtime import Runtime
from thorflow.workloads.tabular.network import TABLES, WideDeep
from thorflow.workloads.tabular.schema import Columns, TableModel
from thorflow.workloads.tabular.scoring import NumberEvaluator, RowEvaluator, predict_rows
from thorflow.workloads.tabular.training import Rows, model_spec


class TabularRuntime(Runtime):
    def objective(self, settings: Settings, dataset: PreparedDataset) -> Objective:
        return Rows(settings, dataset)

    def evaluator(self, job: EvaluateJob, dataset: PreparedDataset) -> Evaluator:
        is_number = TableModel.of(job.model).columns.label_form
        return NumberEvaluator(job, dataset) if is_number else RowEvaluator(job, dataset)

    def predict(self, job: PredictJob) -> list[Json]:
        return predict_rows(job)

    def dry_run(self, settings: Settings) -> None:
        """The names of its parameters do not depend on the columns."""
        columns = Columns(names=("x", "y"), label="y", numeric=(), categorical=("x",))
        network = WideDeep(model_spec(settings, ("no", "yes"), columns), batch=1)
        for rows in (network.wide.rows, network.deep.rows):
            rows.name = TABLES[rows.name]
        length = RunLength(1000, 1000)
        assemble_optimizer(settings, network, length, tuned=False, by_rows=list(TABLES.values()))
