"""The edge path: the Hierarchical Edge Module (HEM) and Synergistic Edge Fusion (SEF)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pollensynth.models.blocks import Conv


class Sobel(nn.Module):
    """The gradient magnitude of each channel, from fixed kernels."""

    kernels: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        across = torch.outer(torch.tensor([1.0, 2.0, 1.0]), torch.tensor([-1.0, 0.0, 1.0]))
        kernels = torch.stack([across, across.T])[:, None, None].repeat(1, channels, 1, 1, 1)
        self.register_buffer("kernels", kernels.flatten(0, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        dx, dy = (F.conv2d(x, kernel, padding=1, groups=x.shape[1]) for kernel in self.kernels.chunk(2))
        # The constant keeps the root's gradient finite on flat areas.
        return (dx * dx + dy * dy + 1e-6).sqrt()


class EdgePyramid(nn.Module):
    """HEM: edge maps at a half, a quarter and an eighth of the input's size."""

    def __init__(self, inputs: int, outputs: Sequence[int], zeroed: bool = False) -> None:
        super().__init__()
        self.sobel = torch.zeros_like if zeroed else Sobel(inputs)
        self.projections = nn.ModuleList(Conv(inputs, channels) for channels in outputs)

    def forward(self, x: Tensor) -> list[Tensor]:
        edges = self.sobel(x)
        levels = []
        for projection in self.projections:
            edges = F.max_pool2d(edges, 2)
            levels.append(projection(edges))
        return levels


class EdgeFusion(nn.Module):
    """SEF: merges an edge map into the semantic map of the same stride."""

    def __init__(self, edge_channels: int, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.body = nn.Sequential(
            Conv(edge_channels + channels, half), Conv(half, half, 3), Conv(half, channels)
        )

    def forward(self, edges: Tensor, semantics: Tensor) -> Tensor:
        return self.body(torch.cat([edges, semantics], 1))
