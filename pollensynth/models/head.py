"""The anchor-free detection head, and what it predicts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pollensynth.models.blocks import Conv
from pollensynth.models.network import EVERY, Rows

BINS = 16
STRIDES = (8, 16, 32)


class Prediction(NamedTuple):
    """One row per grid cell, over all levels."""

    class_logits: Tensor  # (batch, cells, classes)
    side_logits: Tensor  # (batch, cells, 4, BINS): distance to left, top, right and bottom, in strides
    centres: Tensor  # (cells, 2), in pixels
    strides: Tensor  # (cells, 1)

    def boxes(self, image: Rows = EVERY, candidate: Rows = EVERY) -> Tensor:
        return decode_boxes(
            self.side_logits[image, candidate], self.centres[candidate], self.strides[candidate]
        )


def decode_boxes(side_logits: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    """Boxes as x0, y0, x1, y1 in pixels. Each side is the mean of its distribution."""
    bins = torch.arange(BINS, device=side_logits.device)
    distances = (side_logits.float().softmax(-1) * bins).sum(-1) * strides
    return torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], -1)


class DetectionHead(nn.Module):
    def __init__(self, channels: Sequence[int], classes: int, class_channels: int) -> None:
        super().__init__()
        self.box_branches = nn.ModuleList(_box_branch(inputs) for inputs in channels)
        self.class_branches = nn.ModuleList(
            _class_branch(inputs, class_channels, classes) for inputs in channels
        )

    def forward(self, levels: Sequence[Tensor]) -> Prediction:
        def rows(branches: nn.ModuleList) -> Tensor:
            maps = (branch(level) for branch, level in zip(branches, levels, strict=True))
            return torch.cat([cells.permute(0, 2, 3, 1).flatten(1, 2) for cells in maps], 1)

        grid = torch.cat([cell_grid(level, stride) for level, stride in zip(levels, STRIDES, strict=True)])
        sides = rows(self.box_branches).unflatten(2, (4, BINS))
        return Prediction(rows(self.class_branches), sides, grid[:, :2], grid[:, 2:])


def _box_branch(inputs: int) -> nn.Module:
    output = nn.Conv2d(64, 4 * BINS, 1)
    # Boxes start about three cells wide, like the grains, so that the first assignments are useful.
    output.get_parameter("bias").data.copy_(-0.5 * torch.arange(BINS).repeat(4))
    return nn.Sequential(Conv(inputs, 64, 3), Conv(64, 64, 3), output)


def _class_branch(inputs: int, hidden: int, classes: int) -> nn.Module:
    output = nn.Conv2d(hidden, classes, 1)
    # About one cell in a hundred starts as a grain, so that empty cells do not swamp the first steps.
    nn.init.constant_(output.get_parameter("bias"), math.log(0.01 / classes))
    return nn.Sequential(
        Conv(inputs, inputs, 3, groups=inputs),
        Conv(inputs, hidden),
        Conv(hidden, hidden, 3, groups=hidden),
        Conv(hidden, hidden),
        output,
    )


def cell_grid(level: Tensor, stride: int) -> Tensor:
    """x, y and stride of every cell, row by row."""
    ys, xs = ((torch.arange(side, device=level.device) + 0.5) * stride for side in level.shape[2:])
    y, x = torch.meshgrid(ys, xs, indexing="ij")
    return torch.stack([x, y, torch.full_like(x, stride)], -1).flatten(0, 1)
