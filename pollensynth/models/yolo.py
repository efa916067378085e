"""YOLO11n (Jocher and Qiu 2024) and YOLOv12n (Tian et al. 2025), to their published structure."""

from functools import partial

import torch
from torch import Tensor, nn

from pollensynth.models.blocks import SPPF, A2C2f, AttentionBlock, Bottleneck, C3k2, Conv, attention_pair
from pollensynth.models.grid import NANO, Backbone, GridNetwork, Neck, chained_stage, deep_stage


class C2PSA(nn.Module):
    """Half of the channels go through self-attention."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.shallow = Conv(channels, half)
        attention = AttentionBlock(half, head_channels=64, position_kernel=3)
        self.deep = nn.Sequential(Conv(channels, half), attention)
        self.merge = Conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.shallow(x), self.deep(x)], 1))


def yolo11n(classes: int, class_channels: int | None = None) -> GridNetwork:
    def last_stage(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(deep_stage(inputs, outputs), SPPF(outputs), C2PSA(outputs))

    neck = Neck(NANO, partial(C3k2, expansion=0.5, unit=Bottleneck))
    return GridNetwork(Backbone(NANO, p5=last_stage), neck, NANO, classes, class_channels)


def yolo12n(classes: int, class_channels: int | None = None) -> GridNetwork:
    p4, p5 = (partial(A2C2f, depth=2, unit=partial(attention_pair, areas=areas)) for areas in (4, 1))
    return GridNetwork(Backbone(NANO, p4, p5), Neck(NANO, chained_stage), NANO, classes, class_channels)
