"""The YOLO family's frame, which HieraEdgeNet and its two baselines fill with their own blocks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pollensynth.models.blocks import A2C2f, Bottleneck, C3k, C3k2, Conv, Unit
from pollensynth.models.head import DetectionHead, Prediction
from pollensynth.models.network import Network

Stage = Callable[[int, int], nn.Module]  # makes a block from its input and output channels


class Scale(NamedTuple):
    widths: tuple[int, int, int, int, int]  # the paper's 64, 128, 256, 512 and 1024 channels, scaled
    early_unit: Unit


NANO = Scale((16, 32, 64, 128, 256), Bottleneck)


def deep_stage(inputs: int, outputs: int) -> nn.Module:
    return C3k2(inputs, outputs, 0.5, C3k)


def chained_stage(inputs: int, outputs: int) -> nn.Module:
    return A2C2f(inputs, outputs, 1, C3k)


class Backbone(nn.Module):
    """Gives P3 to P5, the maps at strides 8 to 32."""

    def __init__(self, scale: Scale, p4: Stage = deep_stage, p5: Stage = deep_stage) -> None:
        super().__init__()
        (c1, c2, c3, c4, c5), unit = scale
        self.to_p2 = nn.Sequential(Conv(3, c1, 3, 2), Conv(c1, c2, 3, 2), C3k2(c2, c3, 0.25, unit))
        self.to_p3 = nn.Sequential(Conv(c3, c3, 3, 2), C3k2(c3, c4, 0.25, unit))
        self.to_p4 = nn.Sequential(Conv(c4, c4, 3, 2), p4(c4, c4))
        self.to_p5 = nn.Sequential(Conv(c4, c5, 3, 2), p5(c5, c5))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        p3 = self.to_p3(self.to_p2(images))
        p4 = self.to_p4(p3)
        return p3, p4, self.to_p5(p4)


class Neck(nn.Module):
    """Gives D3 to D5, the maps that the head reads."""

    def __init__(self, scale: Scale, stage: Stage) -> None:
        super().__init__()
        c3, c4, c5 = scale.widths[2:]
        self.to_n4, self.to_d3 = stage(c5 + c4, c4), stage(2 * c4, c3)
        self.down_d3, self.to_d4 = Conv(c3, c3, 3, 2), stage(c3 + c4, c4)
        self.down_d4, self.to_d5 = Conv(c4, c4, 3, 2), deep_stage(c4 + c5, c5)

    def forward(self, *maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """P3, P4 and P5, after any further maps that D3 takes in."""
        *further, p3, p4, p5 = maps
        n4 = self.to_n4(torch.cat([F.interpolate(p5, scale_factor=2), p4], 1))
        d3 = self.to_d3(torch.cat([*further, F.interpolate(n4, scale_factor=2), p3], 1))
        d4 = self.to_d4(torch.cat([self.down_d3(d3), n4], 1))
        return d3, d4, self.to_d5(torch.cat([self.down_d4(d4), p5], 1))


class GridNetwork(Network):
    """Its loss needs the training's settings, and is in training/loss.py."""

    loss_names = ("ciou", "dfl", "classes")

    def __init__(
        self, backbone: Backbone, neck: Neck, scale: Scale, classes: int, class_channels: int | None
    ) -> None:
        """`class_channels` is the width of the class branches, which otherwise follows `classes`."""
        super().__init__()
        self.class_channels = class_channels or max(scale.widths[2], min(classes, 100))
        self.backbone, self.neck = backbone, neck
        self.head = DetectionHead(scale.widths[2:], classes, self.class_channels)

    def extract(self, images: Tensor) -> Sequence[Tensor]:
        return self.backbone(images)

    def fuse(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.neck(*maps)

    def predict(self, levels: Sequence[Tensor], images: Tensor) -> Prediction:
        return self.head(levels)

    def class_outputs(self) -> list[nn.Module]:
        return [list(branch.children())[-1] for branch in self.head.class_branches]
