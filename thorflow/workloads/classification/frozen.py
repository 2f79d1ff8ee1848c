"""Runs a pretrained network's frozen stages once for each image, and remembers the result.

Activations are what the frozen stages give, and features what the last layer takes.
"""

import hashlib
import logging
import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from thorflow.cluster.heartbeat import heart
from thorflow.data.dataset import PreparedDataset
from thorflow.data.features import StoredFeatures
from thorflow.data.loader import prefetch
from thorflow.data.transforms import evaluation_batch
from thorflow.errors import DivergedError
from thorflow.layers.choice import choose_layers
from thorflow.models.family import Weights, build_network, family_of
from thorflow.models.image_network import Blocks
from thorflow.settings import Execution, Settings
from thorflow.storage.document import digest
from thorflow.tensors.parameters import load_weights
from thorflow.tensors.primitives import cast
from thorflow.training.runtime import compiled
from thorflow.workloads.classification.planner import keeps_activations

_BATCH = 16
_LARGEST = np.finfo(np.float16).max
_VERSION = 1
"""Raising it has all stored features computed again."""

log = logging.getLogger(__name__)


class FromActivations(nn.Cell):
    """A network's learning cells. It has all of that network's parameters, by their names."""

    def __init__(self, network: nn.Cell, dtype: ms.Type) -> None:
        super().__init__(auto_prefix=False)
        self.network = network
        self.rest = Blocks(network.learning_cells())
        self.input_dtype = dtype

    def construct(self, activations: Tensor) -> Tensor:
        return self.rest(cast(activations, self.input_dtype))


class _Rows:
    """An array with a row for each image, on disk, which is filled as the rows become known."""

    def __init__(self, ids: np.ndarray, stored: StoredFeatures | None) -> None:
        self._ids = ids
        self._stored = stored
        self.known = np.zeros(len(ids), bool)
        self._unsaved = self.known.copy()
        self.values = np.zeros(0)

    def put(self, places: np.ndarray, rows: np.ndarray, is_new: bool = True) -> None:
        if not self.values.size:
            with tempfile.TemporaryFile() as file:  # The mapping outlasts it.
                shape = len(self._ids), *rows.shape[1:]
                self.values = np.memmap(file, rows.dtype, "w+", shape=shape)
        self.values[places] = rows
        self.known[places] = True
        self._unsaved[places] = is_new

    def lacking(self, places: np.ndarray) -> np.ndarray:
        """Those that the store lacks too."""
        wanted = places[~self.known[places]]
        for at, rows in self._stored.read(self._ids[wanted]) if self._stored else ():
            self.put(wanted[at], rows, is_new=False)
            heart.beat()
        return places[~self.known[places]]

    def save(self) -> None:
        if self._stored and self._unsaved.any():
            heart.expect_delay()
            self._stored.write(self._ids, self.values, np.flatnonzero(self._unsaved))
            self._unsaved[:] = False


class FrozenNetwork:
    """For the training split, as the run's `settings` would feed and freeze it."""

    def __init__(self, settings: Settings, weights: Weights, dataset: PreparedDataset) -> None:
        train = settings.train
        self._execution = settings.cluster
        self._split = dataset.split("train")
        self._input = dataset.preprocessing(settings.data.preprocessing)
        self._head = family_of(settings.model.name).head
        self._layers = layers = choose_layers(
            settings.cluster.kernels, train.precision, train.float32_batch_norm
        )
        self._network = network = build_network(settings.model, 2, layers).set_train(False)
        network.freeze(train.frozen_stages)
        frozen = [each.name for cell in network.frozen_cells() for each in cell.get_parameters()]
        self._body = {
            each.name: each
            for each in network.get_parameters()
            if each.name.rpartition(".")[0] != self._head
        }
        self.load(weights)
        network.fuse(layers)
        how = [
            _VERSION, settings.model.name, settings.model.batch_norm_epsilon, train.frozen_stages,
            self._input.model_dump(), settings.data.stored_side,
            str(layers.dtype), getattr(layers, "bfloat16", None),
        ]  # fmt: skip

        def stored(kind: str, names: Iterable[str]) -> StoredFeatures:
            checksum = hashlib.sha256()
            for name in names:
                checksum.update(weights[name].tobytes())
            return StoredFeatures(settings.store, digest([kind, how, checksum.hexdigest()]))

        ids = dataset.samples("train").ids
        self.keeps_activations = keeps_activations(settings, len(ids))
        self.activations = _Rows(ids, stored("activations", frozen))
        # A warm start's weights are other ones each night.
        self.features = _Rows(ids, stored("features", self._body) if train.new_head else None)

    def load(self, weights: Weights) -> None:
        load_weights(self._body.values(), weights)

    def extract(self, places: np.ndarray, only_features: bool = False) -> None:
        """Fills `features` there, and `activations` if it keeps them."""
        lacking = self.features.lacking(places)
        if self.keeps_activations and not only_features:
            lacking = np.union1d(lacking, self.activations.lacking(places))
        if unseen := int((~self.activations.known[lacking]).sum()):
            log.info("Running the frozen network on %s images.", f"{unseen:,}")
        for at, features in self._features(lacking):
            self.features.put(at, features)

    def logits(self, weights: Weights, places: np.ndarray) -> np.ndarray:
        """With other weights in the stages that learn. It keeps those."""
        self.load(weights)
        features = np.empty((len(places), self.features.values.shape[1]), np.float32)
        for at, rows in self._features(places):
            features[np.searchsorted(places, at)] = rows
        return features @ weights[f"{self._head}.weight"].T + weights[f"{self._head}.bias"]

    def _features(self, places: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        def inputs(at: np.ndarray) -> np.ndarray:
            return evaluation_batch(map(self._split.image, at.tolist()), self._input)

        is_known = self.activations.known[places]
        heart.expect_delay()
        for at in _batches(places[is_known]):
            yield at, self._top(self.activations.values[at])
        unseen = _batches(places[~is_known])
        heart.expect_delay()
        for at, images in zip(unseen, prefetch(inputs, unseen, 1), strict=True):
            # Rounded also where they are not kept, so that a feature never depends on the cache.
            activations = self._bottom(images).clip(-_LARGEST, _LARGEST).astype(np.float16)
            if self.keeps_activations:
                self.activations.put(at, activations)
            yield at, self._top(activations)

    @cached_property
    def _bottom(self) -> "_Graph":
        return _Graph(self._network.frozen_cells(), ms.float32, self._execution)

    @cached_property
    def _top(self) -> "_Graph":
        return _Graph(self._network.learning_cells()[:-1], self._layers.dtype, self._execution)


class _Graph:
    def __init__(self, cells: list[nn.Cell], dtype: ms.Type, execution: Execution) -> None:
        blocks = Blocks([nn.Identity(), *cells]).set_train(False)

        def run(x: Tensor) -> Tensor:
            return cast(blocks(cast(x, dtype)), ms.float32)

        self._run = compiled(run, execution)
        self._is_compiled = False

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if not self._is_compiled:
            heart.expect_delay()
        padded = np.zeros((_BATCH, *rows.shape[1:]), np.float32)  # one shape, one graph
        padded[: len(rows)] = rows
        results = self._run(Tensor(padded)).asnumpy()[: len(rows)].copy()
        if not np.isfinite(results).all():
            raise DivergedError("The network's features are not finite.")
        if self._is_compiled:
            heart.beat()
        self._is_compiled = True
        return results


def _batches(places: np.ndarray) -> list[np.ndarray]:
    return [places[start : start + _BATCH] for start in range(0, len(places), _BATCH)]
