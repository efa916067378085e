"""A small CNN that tells where there may be grains, so that the other tiles can be dropped."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pollensynth.models.blocks import Conv
from pollensynth.models.head import cell_grid
from pollensynth.models.network import Boxed, Network, Target

STRIDE = 8


class TileFilter(Network):
    """Each cell says whether a grain's centre is near. A tile's score is that of its best cell."""

    loss_names = ("classes",)

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            Conv(3, 16, 3, 2), Conv(16, 32, 3, 2), Conv(32, 32, 3), Conv(32, 48, 3, 2), Conv(48, 48, 3)
        )
        self.output = nn.Conv2d(48, 1, 1)
        nn.init.constant_(self.output.get_parameter("bias"), -4)  # most cells are empty

    def extract(self, images: Tensor) -> Sequence[Tensor]:
        return [self.body(images)]

    def predict(self, levels: Sequence[Tensor], images: Tensor) -> Boxed:
        centres = cell_grid(levels[0], STRIDE)[:, :2]
        cells = torch.cat([centres - STRIDE / 2, centres + STRIDE / 2], 1)
        return Boxed(self.output(levels[0]).flatten(2).mT.float(), cells.expand(len(images), -1, -1))

    def losses(self, levels: Sequence[Tensor], images: Tensor, targets: list[Target]) -> Tensor:
        """Cells on the rest of a grain are free to say either."""
        logits, centres = (
            self.predict(levels, images).class_logits[..., 0],
            cell_grid(levels[0], STRIDE)[:, :2],
        )
        wanted, counted = torch.zeros_like(logits), torch.ones_like(logits)
        for image, (boxes, _) in enumerate(targets):
            offsets = (centres[:, None] - (boxes[:, :2] + boxes[:, 2:]) / 2).abs()
            central = (offsets <= STRIDE / 2).all(dim=2).any(dim=1)
            covered = (offsets <= (boxes[:, 2:] - boxes[:, :2]) / 2).all(dim=2).any(dim=1)
            wanted[image], counted[image] = central, central | ~covered
        loss = F.binary_cross_entropy_with_logits(logits, wanted, counted, reduction="sum")
        return loss[None] / wanted.sum().clamp(min=1)

    def class_outputs(self) -> list[nn.Module]:
        return [self.output]
