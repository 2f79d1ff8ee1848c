"""The vision transformer (Dosovitskiy et al., 2021) and DINOv2's, with timm's parameter names.

Tokens have the shape (images, 1, tokens, channels), and the class token comes first.
"""

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

from thorflow.layers.standard import Layers
from thorflow.models.families.vit import HEAD_WIDTH, Transformer
from thorflow.models.image_network import Blocks, ImageNetwork
from thorflow.tensors.flat_buffer import Tensors
from thorflow.tensors.primitives import cast

EPSILON = 1e-6
STAGES = 4
_STRIDES = (8, 16, 32)


@ops.constexpr
def bicubic(before: int, after: int) -> Tensor:
    """The matrix that resamples an axis as PyTorch does, with which the positions were learnt."""
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    matrix = np.zeros((after, before), np.float32)
    for tap in np.floor(centres) + np.arange(-1, 3)[:, None]:
        gap = np.abs(tap - centres)
        weights = np.where(
            gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, 0.75 * (1 - gap) * (gap - 2) ** 2
        )
        np.add.at(matrix, (np.arange(after), tap.clip(0, before - 1).astype(int)), weights)
    return Tensor(matrix)


def resampled(grid: Tensor, height: int, width: int) -> Tensor:
    """Of (images, rows, columns, channels)."""
    for size in (height, width):
        before = grid.shape[1]
        turned = ops.transpose(grid, (0, 2, 3, 1))
        rows = ops.MatMul(transpose_b=True)(
            turned.reshape(-1, before), cast(bicubic(before, size), grid.dtype)
        )
        grid = ops.transpose(rows.reshape(-1, grid.shape[2], grid.shape[3], size), (0, 1, 3, 2))
    return grid


class Embedding(nn.Cell):
    def __init__(self, layers: Layers, design: Transformer) -> None:
        super().__init__()
        self.grid = design.grid
        self.cls_token = Parameter(np.zeros((1, 1, design.width), np.float32))
        self.pos_embed = Parameter(np.zeros((1, 1 + design.grid**2, design.width), np.float32))
        self.patch_embed = nn.Cell()
        self.patch_embed.proj = layers.patches(3, design.width, design.patch)
        self.patch_embed.update_parameters_name("patch_embed.")
        self.to_tokens = layers.to_tokens()
        self.make_room = ops.Pad(((0, 0), (0, 0), (1, 0), (0, 0)))

    def construct(self, images: Tensor) -> Tensor:
        patches = self.to_tokens(self.patch_embed.proj(images))
        _, height, width, channels = patches.shape
        places = self.pos_embed[:, 1:]
        if height != self.grid or width != self.grid:
            places = resampled(places.reshape(1, self.grid, self.grid, channels), height, width)
        first = self.pos_embed[:, :1] + self.cls_token
        added = ops.concat((first, places.reshape(1, -1, channels)), 1).reshape(1, 1, -1, channels)
        tokens = self.make_room(patches.reshape(-1, 1, height * width, channels))
        return tokens + cast(added, tokens.dtype)


class SelfAttention(nn.Cell):
    def __init__(self, layers: Layers, width: int) -> None:
        super().__init__()
        self.qkv = layers.linear(width, 3 * width)
        self.attend = layers.attention(width, width // HEAD_WIDTH)
        self.proj = layers.linear(width, width)

    def construct(self, x: Tensor) -> Tensor:
        return self.proj(self.attend(self.qkv(x)))


class Join(nn.Cell):
    """Adds a branch to its shortcut."""

    def __init__(self, layers: Layers, design: Transformer) -> None:
        super().__init__()
        ones = np.ones(design.width, np.float32)
        self.gamma = Parameter(ones) if design.is_dinov2 else Tensor(ones, ms.float32)
        self.add = layers.scaled_sum(design.width)

    def construct(self, shortcut: Tensor, branch: Tensor) -> Tensor:
        return self.add(shortcut, branch, self.gamma)


class Block(nn.Cell):
    def __init__(self, layers: Layers, design: Transformer) -> None:
        super().__init__()
        self.norm1 = layers.layer_norm(design.width, EPSILON)
        self.attn = SelfAttention(layers, design.width)
        self.ls1 = Join(layers, design)
        self.norm2 = layers.layer_norm(design.width, EPSILON)
        self.mlp = layers.perceptron(design.width, 4 * design.width)
        self.ls2 = Join(layers, design)

    def construct(self, x: Tensor) -> Tensor:
        x = self.ls1(x, self.attn(self.norm1(x)))
        return self.ls2(x, self.mlp(self.norm2(x)))


class Summary(nn.Cell):
    def __init__(self, with_mean: bool) -> None:
        super().__init__()
        self.with_mean = with_mean

    def construct(self, x: Tensor) -> Tensor:
        first = x[:, :, :1].reshape(-1, x.shape[3])
        return ops.concat((first, ops.mean(x[:, :, 1:], (1, 2))), 1) if self.with_mean else first


class VisionTransformer(ImageNetwork):
    def __init__(
        self, design: Transformer, outputs: int, layers: Layers, bias: bool = True
    ) -> None:
        super().__init__()
        self.patch = design.patch
        self.entry = layers.entry()
        # An assignment would put a name in front of its parameters'.
        self.insert_child_to_cell("embedding", Embedding(layers, design))
        self.blocks = nn.SequentialCell([Block(layers, design) for _ in range(design.depth)])
        self.norm = layers.layer_norm(design.width, EPSILON)
        self.summary = Summary(design.is_dinov2)
        self.head = layers.dense(design.width * (1 + design.is_dinov2), outputs, bias)
        self.from_tokens = layers.from_tokens()
        self.channel_axis = layers.channel_axis
        each = design.depth // STAGES
        blocks = list(self.blocks)
        stages = [Blocks(blocks[first : first + each]) for first in range(0, design.depth, each)]
        top = [self.norm, self.summary, self.head]
        self.declare([self.entry, self.embedding], stages, [design.width] * STAGES, top)

    def pyramid(self, images: Tensor) -> Tensors:
        """The patches of the last three stages, resampled, much as in ViTDet."""
        shape = self.entry(images).shape
        height, width = shape[2:] if self.channel_axis == 1 else shape[1:3]
        stages = self.feature_maps(images)[1:]
        maps: Tensors = ()
        for index in range(len(_STRIDES)):
            tokens = stages[index][:, :, 1:]
            grid = tokens.reshape(-1, height // self.patch, width // self.patch, tokens.shape[3])
            grid = resampled(grid, height // _STRIDES[index], width // _STRIDES[index])
            maps = (*maps, self.from_tokens(grid))
        return maps
