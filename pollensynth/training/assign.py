"""Task-aligned assignment: each grain is learnt by the cells that already classify and box it best."""

from typing import NamedTuple

import torch
from torch import Tensor

TOP_CELLS = 10
SCORE_POWER, IOU_POWER = 0.5, 6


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
