"""Leaving out the tiles that cannot hold a grain, by a cheap test or by a trained filter."""

import copy

import cv2
import numpy as np
import torch
from torch.nn import functional as F

from pollensynth.boxes import resize_boxes
from pollensynth.images import resize, scaled_size, size_of
from pollensynth.inference.run import FilterCard
from pollensynth.models.network import Network
from pollensynth.models.tile_filter import STRIDE
from pollensynth.tiling import BLACK_LEVEL, Window, is_black, tile_windows

TEST_GRAIN_PX = 24  # the test runs at the scale where the typical grain has this size
PATCH_PX = 20
# As shares of the brightness. The cap keeps a sharp speck from counting for much. Averaged over a patch,
# the faintest thousandth of the public grains has 0.0167.
MIN_DETAIL, DETAIL_CAP = 0.015, 0.05
DARK_FLOOR = 20  # grey levels, so that noise in the dark is no detail
_LEVELS = 4000  # to a share of 1, so that detail fits in a byte
# At half the test's scale: how wide a field and its surround are at least, and how wide the edge between.
WIDE_PX, RIM_REACH, RIM_MEDIAN_PX, RIM_LEVELS = 37, 6, 9, 10


class Filter:
    """The whole-slide paper's first stage."""

    def __init__(self, card: FilterCard, network: Network, device: torch.device) -> None:
        self.card, self.device, self.network = card, device, copy.deepcopy(network)
        self.network.fold()
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def scores(self, pixels: np.ndarray, grain_px: float) -> np.ndarray:
        """A map over the image, in which each cell has the score of its tile."""
        columns, rows = scaled_size(size_of(pixels), self.card.grain_px / grain_px / STRIDE)
        small = torch.tensor(resize(pixels, (columns * STRIDE, rows * STRIDE)), device=self.device)
        cells = self.network(small[None]).class_logits.view(1, rows, columns).sigmoid()
        side = self.card.input_size // STRIDE
        tiles = F.max_pool2d(cells, side, ceil_mode=True)[0].cpu().numpy()
        return tiles.repeat(side, 0).repeat(side, 1)[:rows, :columns]

    def busy(self, pixels: np.ndarray, grain_px: float) -> np.ndarray:
        return (self.scores(pixels, grain_px) >= self.card.threshold).view(np.uint8)


def busy_mask(pixels: np.ndarray, grain_px: float, skip_blank: bool, trained: Filter | None) -> np.ndarray:
    """Where a grain may be, as uint8 at any resolution."""
    if trained:
        return trained.busy(pixels, grain_px)
    is_testable = skip_blank and min(size_of(pixels)) >= grain_px / 2
    return _sharp_detail(pixels, grain_px) if is_testable else np.ones((1, 1), np.uint8)


def _sharp_detail(pixels: np.ndarray, grain_px: float) -> np.ndarray:
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    small = resize(grey, scaled_size(size_of(pixels), 1 / max(1, round(grain_px / TEST_GRAIN_PX))))
    smooth = cv2.blur(small, (5, 5))
    detail = cv2.divide(cv2.absdiff(small, smooth), cv2.add(smooth, DARK_FLOOR), scale=_LEVELS)  # type: ignore[call-overload]
    detail = cv2.min(detail, round(DETAIL_CAP * _LEVELS))  # type: ignore[call-overload]
    detail[_surround(small)] = 0
    return (cv2.blur(detail, (PATCH_PX, PATCH_PX)) > MIN_DETAIL * _LEVELS).view(np.uint8)


def _surround(small: np.ndarray) -> np.ndarray:
    """The black around a field of view, and its edge wherever nothing lies on that."""

    def near(mask: np.ndarray, reach: int, least_width: int = 1) -> np.ndarray:
        wide = cv2.erode(mask.view(np.uint8), np.ones((least_width, least_width), np.uint8))
        return cv2.dilate(wide, np.ones((least_width + 2 * reach,) * 2, np.uint8)) > 0

    coarse = resize(small, scaled_size(size_of(small), 0.5))
    if not (black := coarse <= BLACK_LEVEL // 2).any():
        return np.zeros(small.shape, bool)
    rim = near(black, RIM_REACH, WIDE_PX) & near(coarse > 2 * BLACK_LEVEL, RIM_REACH, WIDE_PX)
    if rim.any():
        # A median leaves a straight edge as it is, and wipes out a grain.
        rim &= ~near(cv2.absdiff(coarse, cv2.medianBlur(coarse, RIM_MEDIAN_PX)) > RIM_LEVELS, 2)
    nothing = (rim | ~near(~black, 2)).view(np.uint8)
    return cv2.resize(nothing, size_of(small), interpolation=cv2.INTER_NEAREST).view(bool)


def windows_to_scan(
    pixels: np.ndarray, side: int | tuple[int, int], overlap: float, busy: np.ndarray
) -> list[Window]:
    """The tiles with something busy in their core, the part that is nearer to their middle than to another's.

    A grain whose centre is in a tile's core is whole in that tile, so the tiles around it can be left out.
    """
    windows = _windows_on(busy, size_of(pixels), tile_windows(size_of(pixels), side, overlap), overlap)
    return [(x0, y0, x1, y1) for x0, y0, x1, y1 in windows if not is_black(pixels[y0:y1, x0:x1])]


def _windows_on(
    mask: np.ndarray, size: tuple[int, int], windows: list[Window], overlap: float
) -> list[Window]:
    """The tiles whose core touches `mask`, which covers an image of `size` at any resolution."""
    tiles = np.array(windows)
    cores = np.where(tiles == (0, 0, *size), tiles, tiles + np.repeat([overlap / 2, -overlap / 2], 2))
    cells = resize_boxes(cores, size, size_of(mask))
    busy = box_sums(mask, np.hstack([np.floor(cells[:, :2]), np.ceil(cells[:, 2:])])) > 0
    return [window for window, wanted in zip(windows, busy, strict=True) if wanted]


def box_sums(values: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    x0, y0, x1, y1 = np.clip(boxes, 0, size_of(values) * 2).astype(int).T
    sums = cv2.integral(values)
    return sums[y1, x1] - sums[y0, x1] - sums[y1, x0] + sums[y0, x0]


def to_points(mask: np.ndarray, largest: float) -> np.ndarray:
    """A patch no wider than the overlap is whole in the tile around its middle, and needs no other."""
    _, parts, stats, _ = cv2.connectedComponentsWithStats(mask)
    large = stats[:, 2:4].max(axis=1) > largest
    x, y = (stats[1:, :2] + stats[1:, 2:4] // 2)[~large[1:]].T
    mask = mask & large[parts.astype(int)]
    mask[y, x] = 1
    return mask
