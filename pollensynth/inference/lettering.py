"""Telling the round letters of a scale bar or a caption from grains.

A locator learns that from drawn scenes, and forgets much of it when it is trained further. It keeps black
letters apart, but not white or coloured ones. Those are strokes of one pure colour with bare slide between
them, which no grain is.
"""

import cv2
import numpy as np

from pollensynth.boxes import box_areas, grow_boxes
from pollensynth.inference.blank_tiles import box_sums

WHITE, VIVID = 210, 140  # the least level of a white ink, and spread of a coloured one's channels, after JPEG
LEAST_CONTRAST = 45
LEAST_INK, LEAST_BARE, MOST_BETWEEN = 0.1, 0.3, 0.3  # as shares of a letter
WIDEST_STROKE = 0.36  # of a box's shorter side; a glowing grain is solid
# How far bare slide may differ from its surroundings, in the ink's contrast. JPEG smears colours.
BESIDE_WHITE, BESIDE_COLOUR = 0.15, 0.3
MOST_INK_IN_TILE = 0.25  # beyond this, the pure colour is the slide's own


def are_letters(tile: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    letters = np.zeros(len(boxes), bool)
    if not len(boxes):
        return letters
    red, green, blue = cv2.split(tile)
    lowest, highest = cv2.min(cv2.min(red, green), blue), cv2.max(cv2.max(red, green), blue)
    is_pure = (lowest >= WHITE) | (highest - lowest >= VIVID)
    if is_pure.mean() <= MOST_INK_IN_TILE:
        for row in np.flatnonzero(box_sums(is_pure.view(np.uint8), boxes) > LEAST_INK / 2 * box_areas(boxes)):
            letters[row] = _is_letter(tile, is_pure, boxes[row])
    return letters


def _is_letter(tile: np.ndarray, is_pure: np.ndarray, box: np.ndarray) -> bool:
    """Judged inside the ellipse that a grain would fill."""
    own, around = (
        np.s_[y0:y1, x0:x1]
        for x0, y0, x1, y1 in np.vstack([box, grow_boxes(box[None], 1.5)]).clip(0).astype(int)
    )
    depth = cv2.distanceTransform(np.pad(is_pure[own], 1).view(np.uint8), cv2.DIST_L2, 3).max()
    if 2 * depth > WIDEST_STROKE * min(is_pure[own].shape):
        return False
    down, across = (np.linspace(-1, 1, side) for side in is_pure[own].shape)
    inside = down[:, None] ** 2 + across**2 <= 1
    contrast = np.abs(tile[own][inside] - np.median(tile[around][::2, ::2], axis=(0, 1))).max(axis=1)
    if not (ink := is_pure[own][inside] & (contrast > LEAST_CONTRAST)).any():
        return False
    is_white = np.median(tile[own][inside][ink].min(axis=1)) >= WHITE
    bare = np.mean(contrast < (BESIDE_WHITE if is_white else BESIDE_COLOUR) * np.median(contrast[ink]))
    return bool(ink.mean() >= LEAST_INK and bare >= LEAST_BARE and 1 - ink.mean() - bare <= MOST_BETWEEN)
