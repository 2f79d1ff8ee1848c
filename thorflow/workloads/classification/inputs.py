"""How images reach the network: who decodes them, and who normalises them."""

import os

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from thorflow.cluster.plan import RANKS_HERE_VARIABLE, usable_cores
from thorflow.data.loader import MOST_WORKERS
from thorflow.settings import Preprocessing, Settings
from thorflow.workloads.classification.networks import mixes


def decoding_processes(settings: Settings) -> int:
    if settings.cluster.decoding_processes is not None:
        return settings.cluster.decoding_processes
    if _on_cpu():  # The step needs the cores more.
        return 0
    share = usable_cores() // int(os.environ.get(RANKS_HERE_VARIABLE, 1))
    return min(MOST_WORKERS, max(1, share - 1))


def sends_bytes(settings: Settings) -> bool:
    """A quarter of the floats' size. Mixing images makes floats."""
    return (not _on_cpu() or decoding_processes(settings) > 0) and not mixes(settings)


class FromBytes(nn.Cell):
    """Normalises on the device. The parameters keep their names."""

    def __init__(self, network: nn.Cell, settings: Preprocessing) -> None:
        super().__init__(auto_prefix=False)
        self.network = network
        self.mean = Tensor(255 * np.array(settings.mean, np.float32))
        self.std = Tensor(255 * np.array(settings.std, np.float32))

    def construct(self, images: Tensor) -> Tensor:
        return self.network((images.to(ms.float32) - self.mean) / self.std)


def _on_cpu() -> bool:
    return bool(ms.get_current_device().device_target == "CPU")
