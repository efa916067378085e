"""HieraEdgeNet at scales n, s and m."""

from torch import Tensor, nn

from pollensynth.models.blocks import SPPF, A2C2f, AttentionBlock, Bottleneck, C3k, Conv, attention_pair
from pollensynth.models.design import Design, Edges
from pollensynth.models.edges import EdgeFusion, EdgePyramid
from pollensynth.models.grid import NANO, Backbone, GridNetwork, Neck, Scale, chained_stage
from pollensynth.models.head import STRIDES
from pollensynth.models.omni_kernel import CrossStageOmniKernel, OmniKernel

# The paper gives only n. The others follow the YOLO family, whose m stops at 512 channels.
SCALES = {
    "hieraedgenet-n": NANO,
    "hieraedgenet-s": Scale((32, 64, 128, 256, 512), Bottleneck),
    "hieraedgenet-m": Scale((64, 128, 256, 512, 512), C3k),
}


class EdgeBackbone(Backbone):
    """Gives P2 to P5."""

    def __init__(self, scale: Scale, edges: Edges) -> None:
        super().__init__(scale)
        c2, c3, c4, c5 = scale.widths[1:]
        self.edges = None if edges == "none" else EdgePyramid(c3, (c2, c3, c4), zeroed=edges == "zeroed")
        if self.edges:
            self.fuse_p3, self.fuse_p4, self.fuse_p5 = map(EdgeFusion, (c2, c3, c4), (c4, c4, c5))
        self.context = nn.Sequential(SPPF(c5), A2C2f(c5, c5, 2, attention_pair))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        p2 = self.to_p2(images)
        if self.edges:
            e3, e4, e5 = self.edges(p2)
            p3 = self.fuse_p3(e3, self.to_p3(p2))
            p4 = self.fuse_p4(e4, self.to_p4(p3))
            return p2, p3, p4, self.context(self.fuse_p5(e5, self.to_p5(p4)))
        p3 = self.to_p3(p2)
        p4 = self.to_p4(p3)
        return p2, p3, p4, self.context(self.to_p5(p4))


class DetailNeck(Neck):
    """D3 also takes in P2, and passes through the Omni-Kernel."""

    def __init__(self, scale: Scale, omni_kernel: bool) -> None:
        super().__init__(scale, chained_stage)
        c3, c4 = scale.widths[2:4]
        joined = c3 + 2 * c4
        self.space_to_depth = nn.Sequential(nn.PixelUnshuffle(2), Conv(4 * c3, c3, 3))
        mixer = CrossStageOmniKernel(joined) if omni_kernel else nn.Identity()
        self.to_d3 = nn.Sequential(mixer, chained_stage(joined, c3))

    def forward(self, *maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return super().forward(self.space_to_depth(maps[0]), *maps[1:])


class HieraEdgeNet(GridNetwork):
    def __init__(self, classes: int, design: Design | None = None, class_channels: int | None = None) -> None:
        design = design or Design()
        scale = SCALES[design.architecture]
        backbone, neck = EdgeBackbone(scale, design.edges), DetailNeck(scale, design.omni_kernel)
        super().__init__(backbone, neck, scale, classes, class_channels)

    def fold(self, input_size: int | None = None) -> None:
        """With `input_size` the Omni-Kernel is merged too, for images of at least that size.

        Only that kernel and the attention look at a whole map. They then take one window of it at a time.
        """
        super().fold()
        for module in self.modules():
            if isinstance(module, OmniKernel) and input_size:
                module.fold_kernels(input_size // STRIDES[0])
            elif isinstance(module, AttentionBlock) and input_size:
                module.window = input_size // STRIDES[2]
