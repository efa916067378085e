"""Small operations on uint8 masks."""

import cv2
import numpy as np

from pollensynth.grains.quick import resample


def disc(radius: float) -> np.ndarray:
    side = 2 * max(1, round(radius)) + 1
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return (resample(mask.astype(np.float32), size) >= 0.5).view(np.uint8)


def fill_outlines(mask: np.ndarray, largest_area: float) -> np.ndarray:
    """Fill every outline up to that area."""
    filled = mask.copy()
    for outline in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if cv2.contourArea(outline) <= largest_area:
            cv2.drawContours(filled, [outline], 0, (1,), cv2.FILLED)
    return filled


def box_mask(size: tuple[int, int], boxes: np.ndarray) -> np.ndarray:
    mask = np.zeros(size[::-1], np.uint8)
    edges = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])])
    for x0, y0, x1, y1 in np.maximum(edges, 0).astype(int):
        mask[y0:y1, x0:x1] = 1
    return mask


def largest_outline(mask: np.ndarray) -> np.ndarray:
    """Empty for an empty mask."""
    outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return max(outlines, key=cv2.contourArea, default=np.empty(0))


def outline_solidity(outline: np.ndarray) -> float:
    """Its area over that of its convex hull."""
    return cv2.contourArea(outline) / max(cv2.contourArea(cv2.convexHull(outline)), 1)
