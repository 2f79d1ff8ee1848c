"""What a step can do beside its gradients and its update."""

from dataclasses import dataclass, field

from mindspore import Parameter, Tensor

from thorflow.parallel.state import State, Variable
from thorflow.parallel.strategy import Strategy
from thorflow.settings import Execution
from thorflow.tensors.flat_buffer import Tensors


@dataclass(frozen=True)
class StepOptions:
    execution: Execution = field(default_factory=Execution)
    strategy: Strategy = field(default_factory=Strategy)
    micro_batches: int = 1
    """A step takes this many calls, and all but the last return None."""
    share_statistics: bool = True
    shared_memory: bool = True


class StepPart:
    """The step calls each method on all its parts, in this order."""

    sparse_parameters: tuple[Parameter, ...] = ()
    """The optimizer leaves these to the part, which gets this rank's own gradients of them."""

    def start(self) -> None:
        """Before the first step of a run, when its first weights are in place."""

    def feed(self, steps: int, batch: Tensors) -> Tensors:
        """Returns the tensors that go on to the graph."""
        return batch

    def apply(self, gradients: Tensors, loss_scale: float, rate: float, steps_taken: int) -> None:
        """After an update that was not skipped, if it has `sparse_parameters`."""

    def after_update(self, steps: int, taken: Tensor) -> None:
        pass

    def weights(self) -> State:
        """Those that it publishes in place of the network's own. All ranks ask together."""
        return {}

    def variables(self) -> list[Variable]:
        """They take the place of any others of their names."""
        return []
