"""What training needs of a kind of model and data, and that for images."""

from typing import Protocol

from thorflow.data.dataset import PreparedDataset
from thorflow.data.loader import training_batches
from thorflow.data.order import SampleOrder
from thorflow.distributed.exchange import world
from thorflow.optim.schedules import RunLength
from thorflow.records.model import ModelRef
from thorflow.settings import Settings
from thorflow.training.assemble import build_step, count_pieces
from thorflow.training.feeding import Batches
from thorflow.training.step import TrainStep


class Workload(Protocol):
    samples: int
    model: ModelRef
    """Without weights."""

    def build(self, length: RunLength) -> TrainStep: ...

    def batches(self, order: SampleOrder, steps: range) -> Batches: ...


class Images:
    def __init__(self, settings: Settings, dataset: PreparedDataset) -> None:
        self._settings, self._split = settings, dataset.split("train")
        self.samples = len(self._split)
        preprocessing = dataset.preprocessing(settings.data.preprocessing)
        self._data = settings.data.model_copy(update={"preprocessing": preprocessing})
        self.model = ModelRef(
            weights_url="",
            weights_sha256="",
            model=settings.model,
            classes=dataset.classes,
            preprocessing=preprocessing,
        )

    def build(self, length: RunLength) -> TrainStep:
        pieces = count_pieces(self._settings)
        return build_step(self._settings, len(self.model.classes), length, pieces)

    def batches(self, order: SampleOrder, steps: range) -> Batches:
        return training_batches(
            self._split, order, self._data, steps, *world(), count_pieces(self._settings)
        )
