"""Cutting the busy parts out of an image and laying them side by side, so that no blank slide is scanned."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pollensynth.boxes import box_areas, box_centres, resize_boxes
from pollensynth.images import size_of
from pollensynth.inference.detections import Detections

CELL_PX = 8  # cuttings are laid out on this grid, with one cell between them
MARGIN, LEAST_SIDE = 0.2, 1.5  # of a cutting, in grains: a faint grain is busy only in its middle


class Collage(NamedTuple):
    pixels: np.ndarray
    places: np.ndarray  # the box of each cutting in `pixels`
    origins: np.ndarray  # and in the image

    def in_image(self, found: Detections) -> Detections:
        """Each box belongs to the cutting that has its centre."""
        centres = box_centres(found.boxes)[:, None]
        rows, own = np.nonzero(((centres >= self.places[:, :2]) & (centres < self.places[:, 2:])).all(axis=2))
        origins = self.origins[own]
        boxes = found.boxes[rows] + origins - self.places[own]
        return replace(found[rows], boxes=boxes.clip(np.tile(origins[:, :2], 2), np.tile(origins[:, 2:], 2)))


def cutting(pixels: np.ndarray, box: np.ndarray) -> Collage:
    x0, y0, x1, y1 = box
    return Collage(pixels[y0:y1, x0:x1], np.array([[0, 0, x1 - x0, y1 - y0]]), np.array([box]))


def busy_boxes(busy: np.ndarray, size: tuple[int, int], grain_px: float) -> np.ndarray:
    """Boxes in an image of `size` that hold all of the mask, and lie apart. No edge then crosses a grain."""
    cells = math.ceil(size[0] / CELL_PX), math.ceil(size[1] / CELL_PX)
    boxes = resize_boxes(_parts(busy), size_of(busy), size)
    reach = np.maximum((boxes[:, 2:] - boxes[:, :2]) / 2 + MARGIN * grain_px, LEAST_SIDE / 2 * grain_px)
    corners = box_centres(boxes) - reach, box_centres(boxes) + reach
    boxes = np.hstack([np.floor(corners[0] / CELL_PX), np.ceil(corners[1] / CELL_PX)]).clip(0).astype(int)
    while True:
        covered = np.zeros(cells[::-1], np.uint8)
        for x0, y0, x1, y1 in boxes.tolist():
            covered[y0:y1, x0:x1] = 1
        if box_areas(boxes := _parts(covered)).sum() == covered.sum():
            return np.minimum(boxes * CELL_PX, size * 2)


def _parts(mask: np.ndarray) -> np.ndarray:
    outlines = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    boxes = np.array([cv2.boundingRect(each) for each in outlines], int).reshape(-1, 4)
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def collages(pixels: np.ndarray, boxes: np.ndarray, sides: range) -> Iterator[Collage]:
    """Of boxes that each fit the largest of the `sides`. Every collage has two of those sides."""
    cells = -(-(boxes[:, 2:] - boxes[:, :2]) // CELL_PX) + 1
    order = np.lexsort((-cells[:, 0], -cells[:, 1]))
    boxes, cells = boxes[order], cells[order]

    def side_for(length: float) -> int:
        return next((side for side in sides if side >= length), sides[-1])

    while len(boxes):
        square = side_for(CELL_PX * math.sqrt(cells.prod(axis=1).sum()))
        widest = side_for(CELL_PX * (cells[:, 0].max() - 1))
        layouts = []
        for width in {widest, max(widest, square), max(widest, side_for(square + 1))}:
            corners = _lay_out(cells, width // CELL_PX + 1, sides[-1] // CELL_PX + 1)
            laid = corners[:, 0] >= 0
            height = side_for(CELL_PX * ((corners + cells)[laid, 1].max() - 1))
            layouts.append((-cells[laid].prod(axis=1).sum(), width * height, width, height, corners, laid))
        *_, width, height, corners, laid = min(layouts, key=lambda each: each[:3])
        yield _pasted(pixels, boxes[laid], corners[laid] * CELL_PX, (width, height))
        boxes, cells = boxes[~laid], cells[~laid]


def _lay_out(sizes: np.ndarray, width: int, height: int) -> np.ndarray:
    """Each goes as high up as it can. The corner of one that finds no room is -1."""
    skyline, corners = np.zeros(width, int), np.full_like(sizes, -1)
    for corner, (across, down) in zip(corners, sizes.tolist(), strict=True):
        tops = sliding_window_view(skyline, across).max(axis=1)
        if (y := tops[x := tops.argmin()]) + down <= height:
            corner[:], skyline[x : x + across] = (x, y), y + down
    return corners


def _pasted(pixels: np.ndarray, boxes: np.ndarray, corners: np.ndarray, size: tuple[int, int]) -> Collage:
    """On the slide's own colour, as a dark frame around a small cutting could pass for a grain's wall."""
    places = np.hstack([corners, corners + boxes[:, 2:] - boxes[:, :2]])
    collage = np.empty((size[1], size[0], 3), np.uint8)
    rims = pixels[boxes[:, [1, 1, 3, 3]] - (0, 0, 1, 1), boxes[:, [0, 2, 0, 2]] - (0, 1, 0, 1)]
    collage[:] = np.tile(np.median(rims, axis=(0, 1)).astype(np.uint8), (size[0], 1))
    for (x0, y0, x1, y1), (left, top, right, bottom) in zip(boxes.tolist(), places.tolist(), strict=True):
        collage[top:bottom, left:right] = pixels[y0:y1, x0:x1]
    return Collage(collage, places, boxes)
