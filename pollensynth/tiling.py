"""Covering a large image with tiles."""

import math

import numpy as np

BLACK_LEVEL = 24

Window = tuple[int, int, int, int]


def tile_windows(size: tuple[int, int], tile: int, overlap: float = 0) -> list[Window]:
    """The fewest evenly spread tiles that cover (width, height) and share at least `overlap` pixels.

    Tiles are x0, y0, x1, y1. They are smaller than `tile` only where the image is.
    """
    width, height = size
    return [
        (x, y, min(x + tile, width), min(y + tile, height))
        for y in _starts(height, tile, overlap)
        for x in _starts(width, tile, overlap)
    ]


def _starts(length: int, tile: int, overlap: float) -> list[int]:
    spare = max(length - tile, 0)
    steps = math.ceil(spare / (tile - math.ceil(overlap)))
    return np.linspace(0, spare, steps + 1).round().astype(int).tolist()


def is_black(tile: np.ndarray) -> bool:
    """Whether a tile shows only the surround of the field of view, or an unscanned area."""
    return bool(tile[::3, ::3].max() <= BLACK_LEVEL)
