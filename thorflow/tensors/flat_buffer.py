"""Many tensors as one vector, inside a graph."""

import math
from collections.abc import Sequence

from mindspore import Tensor, nn, ops

Tensors = tuple[Tensor, ...]


class FlatBuffer(nn.Cell):
    """Written with `HyperMap` and primitives: MindSpore takes some 30 ms to compile each turn of a
    comprehension, and as long for each part of `ops.split`."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        super().__init__()
        self.shapes = tuple(tuple(shape) for shape in shapes)
        self.sizes = tuple(math.prod(shape) for shape in shapes)
        self.flat_shapes = tuple((size,) for size in self.sizes)
        self.each = ops.HyperMap()
        self.reshape = ops.Reshape()
        self.concat = ops.Concat()
        self.split = ops.auto_generate.SplitWithSize()

    def pack(self, tensors: Tensors) -> Tensor:
        return self.concat(self.each(self.reshape, tensors, self.flat_shapes))

    def unpack(self, vector: Tensor) -> Tensors:
        return tuple(self.each(self.reshape, self.split(vector, self.sizes, 0), self.shapes))


class Picker(nn.Cell):
    """Some of a tuple's tensors."""

    def __init__(self, places: Sequence[int]) -> None:
        super().__init__()
        self.places = tuple(places)
        self.first = self.places[0]
        self.stop = self.places[-1] + 1
        self.are_neighbours = self.places == tuple(range(self.first, self.stop))

    def construct(self, tensors: Tensors) -> Tensors:
        if self.are_neighbours:  # This compiles much sooner.
            return tensors[self.first : self.stop]
        return tuple([tensors[place] for place in self.places])
