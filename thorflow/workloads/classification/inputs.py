"""How images reach the network: who decodes them, and who normalises them."""

import os
import time

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn

from thorflow.cluster.plan import RANKS_HERE_VARIABLE, usable_cores
from thorflow.data.images import shrunk_to_jpeg
from thorflow.data.loader import MOST_WORKERS
from thorflow.data.order import DRAWS
from thorflow.data.transforms import training_pixels
from thorflow.settings import Preprocessing, Settings
from thorflow.workloads.classification.networks import mixes

_USUAL_PHOTO = (375, 500)
_GRAIN = 30
"""It makes a file of about 100 kB."""
_TIMED_PHOTOS = 64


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


def seconds_to_decode(settings: Settings, samples: int) -> float:
    """For made-up photos like ImageNet's, if the rank's decoding processes share them evenly."""
    data = settings.data
    random = np.random.default_rng(0)
    grain = random.normal(128, _GRAIN, (*_USUAL_PHOTO, 3)).clip(0, 255).astype(np.uint8)
    photo = shrunk_to_jpeg(grain, min(data.stored_side or _USUAL_PHOTO[0], *_USUAL_PHOTO))
    draws = random.random((_TIMED_PHOTOS, DRAWS))
    began = time.perf_counter()
    training_pixels(
        [photo] * len(draws), draws, data.preprocessing, data.augmentation, data.decoder
    )
    each = (time.perf_counter() - began) / len(draws)
    return each * samples / max(1, decoding_processes(settings))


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
