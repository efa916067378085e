"""The detection loss: CIoU and distribution focal loss on boxes, focal loss or BCE on classes.

Targets are task-aligned: each grain is learnt by the cells that already classify and box it best.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import complete_box_iou_loss

from pollensynth.models.grid import GridNetwork
from pollensynth.models.head import BINS, Prediction, cell_grid, decode_boxes
from pollensynth.models.network import Network, Target
from pollensynth.training.config import TrainConfig
from pollensynth.training.examples import CROWD
from pollensynth.training.windows import Batch

BOX_GAIN, SIDE_GAIN = 7.5, 1.5
FOCAL_POWER = 2
TOP_CELLS = 10
SCORE_POWER, IOU_POWER = 0.5, 6
THINNEST_PX = 0.01  # CIoU divides by a box's height, and a cell may predict none


def losses_of(
    forward: Callable[..., Any],
    network: Network,
    batch: Batch,
    config: TrainConfig,
    has_objectness: bool = False,
) -> Tensor:
    """One for each of the network's `loss_names`. `forward` is the network, perhaps compiled or shared."""
    if not isinstance(network, GridNetwork):
        pairs = zip(batch.boxes, batch.classes, strict=True)
        targets = [Target(boxes[classes >= 0], classes[classes >= 0]) for boxes, classes in pairs]
        return forward(without_crowds(batch), targets)
    prediction = forward(batch.pixels)
    with torch.autocast(batch.pixels.device.type, enabled=False):
        return torch.stack(detection_loss(prediction, batch, config, has_objectness))


def without_crowds(batch: Batch) -> Tensor:
    """Other libraries' losses would take a crowd for background, so it is blacked out as if unscanned."""
    if not (batch.classes == CROWD).any():
        return batch.pixels
    centres = cell_grid(batch.pixels.permute(0, 3, 1, 2), 1)[:, :2]
    inside = cells_inside(batch.boxes, centres)
    crowd, grain = (
        (inside & kind[..., None]).any(dim=1) for kind in (batch.classes == CROWD, batch.classes >= 0)
    )
    return batch.pixels * (grain | ~crowd).view(*batch.pixels.shape[:3], 1)


class Losses(NamedTuple):
    ciou: Tensor
    dfl: Tensor
    classes: Tensor


def detection_loss(
    prediction: Prediction, batch: Batch, config: TrainConfig, has_objectness: bool = False
) -> Losses:
    logits, sides, centres, strides = prediction
    logits = logits.float()
    aligned_by = logits[..., -1:].expand_as(logits) if has_objectness else logits
    targets = assign(
        aligned_by, decode_boxes(sides.detach(), centres, strides), centres, batch.boxes, batch.classes
    )
    total = targets.quality.sum().clamp(min=1)

    wanted = torch.zeros_like(logits)
    wanted[targets.image, targets.cell, targets.classes] = targets.quality
    if has_objectness:
        wanted[targets.image, targets.cell, -1] = targets.quality
    counted = ~(cells_inside(batch.boxes, centres) & (batch.classes == CROWD)[..., None]).any(dim=1)
    counted[targets.image, targets.cell] = True
    class_loss = F.binary_cross_entropy_with_logits(
        logits, wanted, counted[..., None].float(), reduction="none"
    )
    if config.class_loss == "focal":
        class_loss = class_loss * (logits.sigmoid() - wanted) ** FOCAL_POWER
    class_total = config.class_gain * class_loss.sum()
    if has_objectness:
        # The loss above is nearly all about finding. This sets the classes against each other.
        unnamed = logits.shape[-1] - 1  # the class of drawn grains
        own = logits[targets.image, targets.cell, :unnamed]
        naming = F.cross_entropy(own, targets.classes, ignore_index=unnamed, reduction="none")
        class_total += (naming * targets.quality).sum()

    sides, centres, strides = (
        sides[targets.image, targets.cell].float(),
        centres[targets.cell],
        strides[targets.cell],
    )
    near, far = decode_boxes(sides, centres, strides).chunk(2, dim=1)
    box_loss = complete_box_iou_loss(torch.cat([near, far.maximum(near + THINNEST_PX)], 1), targets.boxes)
    distances = torch.cat([centres - targets.boxes[:, :2], targets.boxes[:, 2:] - centres], 1) / strides
    return Losses(
        BOX_GAIN * (box_loss * targets.quality).sum() / total,
        SIDE_GAIN * (distribution_focal_loss(sides, distances) * targets.quality).sum() / total,
        class_total / total,
    )


def distribution_focal_loss(side_logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy against the two bins around each true distance, averaged over the four sides."""
    bins = torch.arange(BINS, device=distances.device)
    shares = (1 - (distances.clamp(0, BINS - 1)[..., None] - bins).abs()).clamp(min=0)
    return -(shares * side_logits.log_softmax(-1)).sum(-1).mean(-1)


class Targets(NamedTuple):
    """One row for each cell that has a grain to learn."""

    image: Tensor
    cell: Tensor
    boxes: Tensor
    classes: Tensor
    quality: Tensor  # the class score to aim for


def cells_inside(boxes: Tensor, centres: Tensor) -> Tensor:
    """bool (batch, boxes, cells)."""
    x, y = centres.T
    x0, y0, x1, y1 = boxes[..., None].unbind(2)
    return (x > x0) & (x < x1) & (y > y0) & (y < y1)


@torch.no_grad()
def assign(logits: Tensor, predicted: Tensor, centres: Tensor, boxes: Tensor, classes: Tensor) -> Targets:
    """`logits` is (batch, cells, classes), `predicted` (batch, cells, 4). A negative class is no grain."""
    # Only the pairs of a grain and a cell inside it can match, and those are few.
    image, grain, cell = torch.nonzero(
        cells_inside(boxes, centres) & (classes >= 0)[..., None], as_tuple=True
    )
    iou = paired_iou(predicted[image, cell], boxes[image, grain])
    alignment = logits[image, cell, classes[image, grain]].float().sigmoid() ** SCORE_POWER * iou**IOU_POWER
    grain_id, cell_id = image * boxes.shape[1] + grain, image * len(centres) + cell

    chosen = torch.nonzero(_rank_within(grain_id, alignment) < TOP_CELLS)[:, 0]
    chosen = chosen[_rank_within(cell_id[chosen], iou[chosen]) == 0]
    image, grain, cell, iou, alignment, grain_id = (
        part[chosen] for part in (image, grain, cell, iou, alignment, grain_id)
    )
    best_iou, best_alignment = (
        values.new_zeros(classes.numel()).scatter_reduce(0, grain_id, values, "amax")[grain_id]
        for values in (iou, alignment)
    )
    quality = best_iou * alignment / best_alignment.clamp(min=1e-30)
    return Targets(image, cell, boxes[image, grain], classes[image, grain], quality)


def _rank_within(groups: Tensor, values: Tensor) -> Tensor:
    """0 for the largest value of each group, 1 for the next, and so on."""
    order = values.argsort(descending=True, stable=True)
    ordered_groups, regroup = groups[order].sort(stable=True)
    ranks = torch.arange(len(groups), device=groups.device) - torch.searchsorted(
        ordered_groups, ordered_groups
    )
    return torch.empty_like(ranks).scatter(0, order[regroup], ranks)


def paired_iou(first: Tensor, second: Tensor) -> Tensor:
    shared = (torch.minimum(first[:, 2:], second[:, 2:]) - torch.maximum(first[:, :2], second[:, :2])).clamp(
        min=0
    )
    areas = (first[:, 2:] - first[:, :2]).prod(1) + (second[:, 2:] - second[:, :2]).prod(1)
    return shared.prod(1) / (areas - shared.prod(1) + 1e-9)
