"""HieraEdgeNet at scales n, s and m."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pollensynth.models.blocks import SPPF, A2C2f, Bottleneck, C3k, C3k2, Conv, Unit, attention_pair
from pollensynth.models.edges import EdgeFusion, EdgePyramid
from pollensynth.models.head import STRIDES, DetectionHead, Prediction
from pollensynth.models.omni_kernel import CrossStageOmniKernel

Architecture = Literal["hieraedgenet-n", "hieraedgenet-s", "hieraedgenet-m"]


class Scale(NamedTuple):
    widths: tuple[int, int, int, int, int]  # the paper's 64, 128, 256, 512 and 1024 channels, scaled
    early_unit: Unit


# The paper gives only n. The others follow the YOLO family, whose m stops at 512 channels.
SCALES: dict[Architecture, Scale] = {
    "hieraedgenet-n": Scale((16, 32, 64, 128, 256), Bottleneck),
    "hieraedgenet-s": Scale((32, 64, 128, 256, 512), Bottleneck),
    "hieraedgenet-m": Scale((64, 128, 256, 512, 512), C3k),
}


class Backbone(nn.Module):
    """Gives P2 to P5, the maps at strides 4 to 32."""

    def __init__(self, scale: Scale) -> None:
        super().__init__()
        (c1, c2, c3, c4, c5), unit = scale
        self.to_p2 = nn.Sequential(Conv(3, c1, 3, 2), Conv(c1, c2, 3, 2), C3k2(c2, c3, 0.25, unit))
        self.edges = EdgePyramid(c3, (c2, c3, c4))
        self.to_p3 = nn.Sequential(Conv(c3, c3, 3, 2), C3k2(c3, c4, 0.25, unit))
        self.to_p4 = nn.Sequential(Conv(c4, c4, 3, 2), C3k2(c4, c4, 0.5, C3k))
        self.to_p5 = nn.Sequential(Conv(c4, c5, 3, 2), C3k2(c5, c5, 0.5, C3k))
        self.fuse_p3, self.fuse_p4, self.fuse_p5 = EdgeFusion(c2, c4), EdgeFusion(c3, c4), EdgeFusion(c4, c5)
        self.context = nn.Sequential(SPPF(c5), A2C2f(c5, c5, 2, attention_pair))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        p2 = self.to_p2(images)
        e3, e4, e5 = self.edges(p2)
        p3 = self.fuse_p3(e3, self.to_p3(p2))
        p4 = self.fuse_p4(e4, self.to_p4(p3))
        return p2, p3, p4, self.context(self.fuse_p5(e5, self.to_p5(p4)))


class Neck(nn.Module):
    """Gives D3 to D5, the maps that the head reads."""

    def __init__(self, scale: Scale) -> None:
        super().__init__()
        c3, c4, c5 = scale.widths[2:]
        joined = c3 + 2 * c4
        self.to_n4 = A2C2f(c5 + c4, c4, 1, C3k)
        self.space_to_depth = nn.Sequential(nn.PixelUnshuffle(2), Conv(4 * c3, c3, 3))
        self.to_d3 = nn.Sequential(CrossStageOmniKernel(joined), A2C2f(joined, c3, 1, C3k))
        self.down_d3 = Conv(c3, c3, 3, 2)
        self.to_d4 = A2C2f(c3 + c4, c4, 1, C3k)
        self.down_d4 = Conv(c4, c4, 3, 2)
        self.to_d5 = C3k2(c4 + c5, c5, 0.5, C3k)

    def forward(self, p2: Tensor, p3: Tensor, p4: Tensor, p5: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        n4 = self.to_n4(torch.cat([F.interpolate(p5, scale_factor=2), p4], 1))
        d3 = self.to_d3(torch.cat([self.space_to_depth(p2), F.interpolate(n4, scale_factor=2), p3], 1))
        d4 = self.to_d4(torch.cat([self.down_d3(d3), n4], 1))
        return d3, d4, self.to_d5(torch.cat([self.down_d4(d4), p5], 1))


class HieraEdgeNet(nn.Module):
    def __init__(
        self, classes: int, architecture: Architecture = "hieraedgenet-n", class_channels: int | None = None
    ) -> None:
        """`class_channels` is the width of the class branches, which otherwise follows `classes`."""
        super().__init__()
        scale = SCALES[architecture]
        self.architecture = architecture
        self.class_channels = class_channels or max(scale.widths[2], min(classes, 100))
        self.backbone = Backbone(scale)
        self.neck = Neck(scale)
        self.head = DetectionHead(scale.widths[2:], classes, self.class_channels)

    def forward(self, pixels: Tensor) -> Prediction:
        """`pixels` is RGB uint8 of shape (batch, height, width, 3), each side a multiple of 32."""
        images = (pixels / 127.5 - 1).to(next(self.parameters()).dtype).permute(0, 3, 1, 2)
        return self.head(self.neck(*self.backbone(images)))

    def class_output_names(self) -> list[str]:
        """The parameters that have one row for each class."""
        outputs = {id(each) for branch in self.head.class_branches for each in list(branch.parameters())[-2:]}
        return [name for name, parameter in self.named_parameters() if id(parameter) in outputs]

    def fold(self, input_size: int | None = None) -> None:
        """Merge every batch norm into its convolution. The network then serves inference only.

        With `input_size` the Omni-Kernel's branches are merged too, for images of that side alone.
        """
        self.eval()
        for module in list(self.modules()):
            if isinstance(module, Conv):
                module.fold_norm()
            if isinstance(module, CrossStageOmniKernel) and input_size:
                module.omni_kernel.fold_kernels((input_size // STRIDES[0],) * 2)
