"""A cheap test for tiles that cannot hold a grain."""

import cv2
import numpy as np

from pollensynth.images import resize, scaled_size, size_of
from pollensynth.tiling import Window

TEST_GRAIN_PX = 24  # the test runs at the scale where the typical grain has this size
PATCH_PX = 20
# As shares of the brightness. The cap keeps a sharp speck from counting for much. Averaged over a patch,
# the faintest thousandth of the public grains has 0.0167.
MIN_DETAIL, DETAIL_CAP = 0.015, 0.05
DARK_FLOOR = 20  # grey levels, so that noise in the dark is no detail


def busy_windows(pixels: np.ndarray, windows: list[Window], overlap: float, grain_px: float) -> list[Window]:
    """The tiles with sharp detail in their core, the part that is nearer to their middle than to another's.

    A grain whose centre is in a tile's core is whole in that tile, so the tiles around it can be left out.
    """
    size = np.array(size_of(pixels))
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    small = resize(grey, scaled_size(size_of(pixels), 1 / max(1, round(grain_px / TEST_GRAIN_PX))))
    smooth = cv2.blur(small, (5, 5))
    detail = np.minimum(cv2.absdiff(small, smooth) / (smooth + np.float32(DARK_FLOOR)), DETAIL_CAP)
    mask = (cv2.blur(detail, (PATCH_PX, PATCH_PX)) > MIN_DETAIL).view(np.uint8)
    sharp = cv2.integral(_to_points(mask, overlap * small.shape[1] / size[0]))
    tiles = np.array(windows)
    cores = np.where(tiles == (0, 0, *size), tiles, tiles + np.repeat([overlap / 2, -overlap / 2], 2))
    x0, y0, x1, y1 = np.round(cores * np.tile(size_of(small) / size, 2)).astype(int).T
    busy = sharp[y1, x1] - sharp[y0, x1] - sharp[y1, x0] + sharp[y0, x0] > 0
    return [window for window, wanted in zip(windows, busy, strict=True) if wanted]


def _to_points(mask: np.ndarray, largest: float) -> np.ndarray:
    """A patch no wider than the overlap is whole in the tile around its middle, and needs no other."""
    _, parts, stats, _ = cv2.connectedComponentsWithStats(mask)
    large = stats[:, 2:4].max(axis=1) > largest
    x, y = (stats[1:, :2] + stats[1:, 2:4] // 2)[~large[1:]].T
    mask = mask & large[parts]
    mask[y, x] = 1
    return mask
