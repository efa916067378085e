"""A cheap test for tiles that cannot hold a grain."""

import cv2
import numpy as np

from pollensynth.images import resize, scaled_size, size_of
from pollensynth.tiling import Window

TEST_GRAIN_PX = 24  # the test runs at the scale where the typical grain has this size
MIN_DETAIL = 0.017  # as a share of the brightness; the faintest thousandth of the public grains has 0.018
DARK_FLOOR = 20  # grey levels, so that noise in the dark is no detail


def busy_windows(pixels: np.ndarray, windows: list[Window], overlap: float, grain_px: float) -> list[Window]:
    """The tiles with sharp detail in their core, the part that is nearer to their middle than to another's.

    A grain whose centre is in a tile's core is whole in that tile, so the tiles around it can be left out.
    """
    size = np.array(size_of(pixels))
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    small = resize(grey, scaled_size(size_of(pixels), 1 / max(1, round(grain_px / TEST_GRAIN_PX))))
    smooth, patch = cv2.blur(small, (5, 5)), (TEST_GRAIN_PX // 2,) * 2
    detail = cv2.boxFilter(cv2.absdiff(small, smooth), cv2.CV_32F, patch)
    sharp = cv2.integral((detail > MIN_DETAIL * (smooth + np.float32(DARK_FLOOR))).view(np.uint8))
    tiles = np.array(windows)
    cores = np.where(tiles == (0, 0, *size), tiles, tiles + np.repeat([overlap / 2, -overlap / 2], 2))
    x0, y0, x1, y1 = np.round(cores * np.tile(size_of(small) / size, 2)).astype(int).T
    busy = sharp[y1, x1] - sharp[y0, x1] - sharp[y1, x0] + sharp[y0, x0] > 0
    return [window for window, wanted in zip(windows, busy, strict=True) if wanted]
