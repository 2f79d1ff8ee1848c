"""A network as MindIR without its weights. With them, it runs where its source is gone."""

from collections.abc import Mapping
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn
from mindspore.train.mind_ir_pb2 import ModelProto

from thorflow.errors import CorruptError, InputError
from thorflow.storage.scratch import scratch_folder

# These run Python, load a library or write a file.
_FORBIDDEN = ("Py", "Custom", "HookBackward", "CellBackwardHook", "TensorDump", "Morph")


def trace(network: nn.Cell, images: Tensor) -> ModelProto:
    """The weights are left out."""
    with scratch_folder() as scratch:
        file = Path(scratch, "network.mindir")
        ms.export(network, images, file_name=str(file), file_format="MINDIR")
        if not file.exists():  # MindSpore has split it into several.
            raise InputError("The network has more than 1 GiB of weights, which is the limit.")
        model = ModelProto.FromString(file.read_bytes())
    for parameter in model.graph.parameter:
        parameter.ClearField("raw_data")
    return model


def inference_graph(
    network: nn.Cell, height: int, width: int | None = None, batch: int | None = None
) -> bytes:
    """For channels-first images: any number of them, unless `batch` is given."""
    shape = 3, height, width or height
    if batch:
        images = Tensor(np.zeros((batch, *shape), np.float32))
    else:
        images = Tensor(shape=[None, *shape], dtype=ms.float32)
    model = trace(network.set_train(False), images)
    if forbidden := _forbidden_operators(model):
        raise InputError(
            f"The network needs {', '.join(forbidden)}, so its graph can't run without its source. "
            "Use only MindSpore's own operators in construct."
        )
    return model.SerializeToString()


def with_weights(graph: bytes, weights: Mapping[str, np.ndarray]) -> bytes:
    """A whole MindIR file."""
    model = ModelProto.FromString(graph)
    if forbidden := _forbidden_operators(model):
        raise CorruptError(f"The model's graph has {', '.join(forbidden)}, so it is not run.")
    for parameter in model.graph.parameter:
        parameter.raw_data = weights[parameter_name(parameter.name)].tobytes()
    return model.SerializeToString()


class _Affine(nn.Cell):
    def __init__(self, scale: float, offsets: np.ndarray) -> None:
        super().__init__()
        self.scale = Tensor(np.full(len(offsets), scale), ms.float32)
        self.offsets = Tensor(offsets, ms.float32)

    def construct(self, outputs: Tensor) -> Tensor:
        return outputs * self.scale + self.offsets


def with_affine_output(mindir: bytes, scale: float, offsets: np.ndarray) -> bytes:
    """It gives `scale * outputs + offsets`. Those operators are traced, and joined to its end."""
    model = ModelProto.FromString(mindir)
    tail = trace(_Affine(scale, offsets), Tensor(shape=[None, len(offsets)], dtype=ms.float32))
    (output,) = model.graph.output

    def renamed(name: str) -> str:
        return output.name if name == tail.graph.input[0].name else f"affine.{name}"

    for primitive in tail.primitives:
        primitive.name = renamed(primitive.name)
    for node in tail.graph.node:
        node.name = renamed(node.name)
        node.input[:] = map(renamed, list(node.input))
        node.output[:] = map(renamed, list(node.output))
        node.op_type = node.op_type.replace("REF::", "REF::affine.")
    model.primitives.extend(tail.primitives)
    model.graph.node.extend(tail.graph.node)
    output.name = renamed(tail.graph.output[0].name)
    return model.SerializeToString()


def load_graph(mindir: bytes) -> nn.GraphCell:
    with scratch_folder() as scratch:
        file = Path(scratch, "network.mindir")
        file.write_bytes(mindir)
        return nn.GraphCell(ms.load(str(file)))


def parameter_name(name_in_graph: str) -> str:
    return name_in_graph.partition(":")[2]


def _forbidden_operators(model: ModelProto) -> list[str]:
    names = {primitive.op_type for primitive in model.primitives}
    names |= {node.op_type for graph in (model.graph, *model.functions) for node in graph.node}
    plain = {name.removeprefix("S_Prim_") for name in names}
    return sorted(name for name in plain if name.startswith(_FORBIDDEN))
