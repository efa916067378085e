"""Convolutional and attention blocks of the YOLO family, as HieraEdgeNet uses them."""

import math
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.fusion import fuse_conv_bn_eval

Unit = Callable[[int], nn.Module]  # makes a block that keeps the given number of channels


def by_windows(layer: Callable[[Tensor], Tensor], x: Tensor, side: int | None) -> Tensor:
    """A layer that looks at its whole map, applied to each square of the `side` that it was trained on.

    Where the squares do not come out even, the last overlaps the one before.
    """
    batch, channels, height, width = x.shape
    if side is None or height == width == side:
        return layer(x)
    rows, columns, x = math.ceil(height / side), math.ceil(width / side), x.permute(0, 2, 3, 1)
    x = _ends(_ends(x, 1, (rows - 1) * side, side), 2, (columns - 1) * side, side)
    squares = x.reshape(batch, rows, side, columns, side, channels).transpose(2, 3)
    squares = layer(squares.reshape(-1, side, side, channels).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    x = (
        squares.reshape(batch, rows, columns, side, side, channels)
        .transpose(2, 3)
        .flatten(3, 4)
        .flatten(1, 2)
    )
    for axis, length in (1, height), (2, width):
        x = _ends(x, axis, first := x.shape[axis] - side, length - first)
    return x.permute(0, 3, 1, 2)


def _ends(x: Tensor, axis: int, first: int, last: int) -> Tensor:
    """The `first` and the `last` so many along an axis."""
    if first + last == x.shape[axis]:
        return x
    return torch.cat([x.narrow(axis, 0, first), x.narrow(axis, -last, last)], axis)


class Conv(nn.Module):
    """Convolution with "same" padding, batch norm and, unless `linear`, SiLU."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        linear: bool = False,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03)
        self.activation = nn.Identity() if linear else nn.SiLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))

    def fold_norm(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv = fuse_conv_bn_eval(self.conv, self.norm)
            self.norm = nn.Identity()


class Bottleneck(nn.Module):
    def __init__(self, channels: int, expansion: float = 0.5) -> None:
        super().__init__()
        hidden = int(channels * expansion)
        self.body = nn.Sequential(Conv(channels, hidden, 3), Conv(hidden, channels, 3))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class C3k(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.deep = nn.Sequential(Conv(channels, half), Bottleneck(half, 1), Bottleneck(half, 1))
        self.shallow = Conv(channels, half)
        self.merge = Conv(2 * half, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.deep(x), self.shallow(x)], 1))


class C3k2(nn.Module):
    """Its two halves are separate convolutions, so that each can be pruned."""

    def __init__(self, inputs: int, outputs: int, expansion: float, unit: Unit) -> None:
        super().__init__()
        hidden = int(outputs * expansion)
        self.first_half = Conv(inputs, hidden)
        self.second_half = Conv(inputs, hidden)
        self.unit = unit(hidden)
        self.merge = Conv(3 * hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        second = self.second_half(x)
        return self.merge(torch.cat([self.first_half(x), second, self.unit(second)], 1))


class AttentionBlock(nn.Module):
    """Self-attention within each of `areas` horizontal bands, then an MLP, each with a shortcut."""

    KEY_CHANNELS = 32  # of a head
    window: int | None = None  # see by_windows

    def __init__(
        self, channels: int, areas: int = 1, head_channels: int = 32, position_kernel: int = 7
    ) -> None:
        super().__init__()
        self.areas, self.heads = areas, channels // head_channels
        self.shares = [self.heads * self.KEY_CHANNELS] * 2 + [channels]
        self.qkv = Conv(channels, sum(self.shares), linear=True)
        self.position = Conv(channels, channels, position_kernel, groups=channels, linear=True)
        self.project = Conv(channels, channels, linear=True)
        self.mlp = nn.Sequential(Conv(channels, 2 * channels), Conv(2 * channels, channels, linear=True))

    def forward(self, x: Tensor) -> Tensor:
        return by_windows(self._attend, x, self.window)

    def _attend(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).split(self.shares, 1)
        heads = self._heads(query), self._heads(key), self._heads(value)
        # The fused kernel's backward pass is several times slower on a CPU at these sizes.
        with sdpa_kernel(SDPBackend.MATH) if self.training and x.is_cpu else nullcontext():
            attended = F.scaled_dot_product_attention(*heads)
        attended = (
            attended.transpose(1, 2).flatten(2).reshape(-1, *x.shape[2:], x.shape[1]).permute(0, 3, 1, 2)
        )
        x = x + self.project(attended + self.position(value))
        return x + self.mlp(x)

    def _heads(self, x: Tensor) -> Tensor:
        """(batch, channels, height, width) to (batch × areas, heads, positions, a head's channels)."""
        shape = -1, x.shape[2] * x.shape[3] // self.areas, self.heads, x.shape[1] // self.heads
        return x.permute(0, 2, 3, 1).reshape(shape).transpose(1, 2)


def attention_pair(channels: int, areas: int = 1) -> nn.Module:
    return nn.Sequential(AttentionBlock(channels, areas), AttentionBlock(channels, areas))


class A2C2f(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int, unit: Unit) -> None:
        super().__init__()
        hidden = outputs // 2
        self.reduce = Conv(inputs, hidden)
        self.units = nn.ModuleList(unit(hidden) for _ in range(depth))
        self.merge = Conv((depth + 1) * hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        stages = [self.reduce(x)]
        for unit in self.units:
            stages.append(unit(stages[-1]))
        return self.merge(torch.cat(stages, 1))


class SPPF(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = Conv(channels, channels // 2)
        self.merge = Conv(channels // 2 * 4, channels)

    def forward(self, x: Tensor) -> Tensor:
        stages = [self.reduce(x)]
        for _ in range(3):
            stages.append(F.max_pool2d(stages[-1], 5, 1, 2))
        return self.merge(torch.cat(stages, 1))
