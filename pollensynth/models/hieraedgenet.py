"""HieraEdgeNet at scale n."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pollensynth.models.blocks import SPPF, A2C2f, Bottleneck, C3k, C3k2, Conv, attention_pair
from pollensynth.models.edges import EdgeFusion, EdgePyramid
from pollensynth.models.head import DetectionHead, Prediction
from pollensynth.models.omni_kernel import CrossStageOmniKernel


class Backbone(nn.Module):
    """Gives P2 to P5, the maps at strides 4 to 32."""

    def __init__(self) -> None:
        super().__init__()
        self.to_p2 = nn.Sequential(Conv(3, 16, 3, 2), Conv(16, 32, 3, 2), C3k2(32, 64, 0.25, Bottleneck))
        self.edges = EdgePyramid(64, (32, 64, 128))
        self.to_p3 = nn.Sequential(Conv(64, 64, 3, 2), C3k2(64, 128, 0.25, Bottleneck))
        self.to_p4 = nn.Sequential(Conv(128, 128, 3, 2), C3k2(128, 128, 0.5, C3k))
        self.to_p5 = nn.Sequential(Conv(128, 256, 3, 2), C3k2(256, 256, 0.5, C3k))
        self.fuse_p3, self.fuse_p4, self.fuse_p5 = (
            EdgeFusion(32, 128),
            EdgeFusion(64, 128),
            EdgeFusion(128, 256),
        )
        self.context = nn.Sequential(SPPF(256), A2C2f(256, 256, 2, attention_pair))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        p2 = self.to_p2(images)
        e3, e4, e5 = self.edges(p2)
        p3 = self.fuse_p3(e3, self.to_p3(p2))
        p4 = self.fuse_p4(e4, self.to_p4(p3))
        return p2, p3, p4, self.context(self.fuse_p5(e5, self.to_p5(p4)))


class Neck(nn.Module):
    """Gives D3 to D5, the maps that the head reads."""

    CHANNELS = (64, 128, 256)

    def __init__(self) -> None:
        super().__init__()
        self.to_n4 = A2C2f(256 + 128, 128, 1, C3k)
        self.space_to_depth = nn.Sequential(nn.PixelUnshuffle(2), Conv(4 * 64, 64, 3))
        self.to_d3 = nn.Sequential(CrossStageOmniKernel(64 + 128 + 128), A2C2f(320, 64, 1, C3k))
        self.down_d3 = Conv(64, 64, 3, 2)
        self.to_d4 = A2C2f(64 + 128, 128, 1, C3k)
        self.down_d4 = Conv(128, 128, 3, 2)
        self.to_d5 = C3k2(128 + 256, 256, 0.5, C3k)

    def forward(self, p2: Tensor, p3: Tensor, p4: Tensor, p5: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        n4 = self.to_n4(torch.cat([F.interpolate(p5, scale_factor=2), p4], 1))
        d3 = self.to_d3(torch.cat([self.space_to_depth(p2), F.interpolate(n4, scale_factor=2), p3], 1))
        d4 = self.to_d4(torch.cat([self.down_d3(d3), n4], 1))
        return d3, d4, self.to_d5(torch.cat([self.down_d4(d4), p5], 1))


class HieraEdgeNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.backbone = Backbone()
        self.neck = Neck()
        self.head = DetectionHead(Neck.CHANNELS, classes)

    def forward(self, pixels: Tensor) -> Prediction:
        """`pixels` is RGB uint8 of shape (batch, height, width, 3), each side a multiple of 32."""
        images = pixels.permute(0, 3, 1, 2).float() / 127.5 - 1
        return self.head(self.neck(*self.backbone(images)))

    def fold_norms(self) -> None:
        """Merge every batch norm into its convolution. The network then serves inference only."""
        self.eval()
        for module in list(self.modules()):
            if isinstance(module, Conv):
                module.fold_norm()
