"""COCO segmentations to masks and back."""

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from pollensynth.formats.annotations import Segmentation


def decode_segmentation(segmentation: Segmentation | None, size: tuple[int, int]) -> np.ndarray | None:
    """A uint8 mask of an image of (width, height). None if there is no outline, or only the box's corners."""
    width, height = size
    if isinstance(segmentation, dict):
        if list(segmentation.get("size", ())) != [height, width]:
            return None
        packed = isinstance(segmentation["counts"], str)
        return coco_mask.decode(
            segmentation if packed else coco_mask.frPyObjects(segmentation, height, width)
        )
    polygons = [np.reshape(points, (-1, 2)) for points in segmentation or () if len(points) % 2 == 0]
    polygons = [np.round((points - 0.5) * 16).astype(np.int32) for points in polygons if len(points) > 5]
    return cv2.fillPoly(np.zeros((height, width), np.uint8), polygons, (1,), shift=4) if polygons else None


def mask_polygons(mask: np.ndarray, x: int, y: int) -> list[np.ndarray]:
    """Polygons along the pixel edges of a uint8 mask whose top left corner is at `x`, `y`."""
    # Contours run through pixel centres. At twice the size, those round to the true pixels' corners.
    doubled = cv2.resize(mask, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    polygons = []
    contours = cv2.findContours(
        doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(2 * x + 1, 2 * y + 1)
    )
    for contour in contours[0]:
        corners = contour // 2
        simpler = cv2.approxPolyDP(corners, 0.8, closed=True)
        polygons.append((simpler if len(simpler) > 2 else corners).ravel())
    return polygons
