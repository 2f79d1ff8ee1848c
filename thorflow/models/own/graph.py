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


def inference_graph(network: nn.Cell, size: int) -> bytes:
    """For any number of channels-first images."""
    model = trace(network.set_train(False), Tensor(shape=[None, 3, size, size], dtype=ms.float32))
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
