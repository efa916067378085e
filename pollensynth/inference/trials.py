"""Trying a locator on a few windows of some photos, at any scale."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np

from pollensynth.boxes import box_centres, box_iou, edge_gaps
from pollensynth.images import resize, scaled_size, size_of
from pollensynth.inference.detections import Detections, join
from pollensynth.inference.locator import Locator
from pollensynth.inference.merge import EDGE_PX
from pollensynth.taxonomy import DEBRIS
from pollensynth.tiling import tile_windows

PIXELS_PER_TRIAL = 2_400_000
COARSE = 8  # busyness is judged at one part in this of the trial's scale
VISITED = 0.02  # what is left of the busyness around a window that has been chosen


class Photo:
    """With its halvings, from which each trial's scale is quickly reached."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.size, self.levels = size_of(pixels), [pixels]
        while min(self.levels[-1].shape[:2]) >= 32:
            self.levels.append(
                cv2.resize(self.levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            )

    def view(self, window: np.ndarray, factor: float) -> tuple[np.ndarray, np.ndarray]:
        """A window resized by `factor`, and its corner once that is on the pixel grid."""
        level = int(np.clip(-np.log2(factor), 0, len(self.levels) - 1))
        x0, y0, x1, y1 = (np.maximum(window, 0) / 2**level).astype(int)
        part = self.levels[level][y0:y1, x0:x1]
        return resize(part, scaled_size(size_of(part), factor * 2**level)), np.array([x0, y0]) * 2**level


def trial(
    locator: Locator, photos: list[Photo], factor: float, tiles: int | None = None
) -> tuple[Detections, np.ndarray]:
    """The grains in each photo's busiest tiles at this scale, and the index of each one's photo."""
    per_photo = tiles or max(1, PIXELS_PER_TRIAL // locator.tile**2 // len(photos))
    views = [
        (index, window)
        for index, photo in enumerate(photos)
        for window in _busiest_windows(photo, factor, locator.tile, per_photo)
    ]
    parts = list(_look(locator, photos, views, factor))
    return join(parts), np.repeat([index for index, _ in views], [len(part.boxes) for part in parts])


def look_around(
    locator: Locator, photos: list[Photo], owners: np.ndarray, boxes: np.ndarray, factor: float
) -> Iterator[tuple[Detections, np.ndarray]]:
    """What is found in a tile around each box, and the IoU of each find with that box."""
    reach = locator.tile / factor / 2
    windows = np.hstack([box_centres(boxes) - reach, box_centres(boxes) + reach])
    found = _look(locator, photos, list(zip(owners, windows, strict=True)), factor)
    return ((again, box_iou(box[None], again.boxes)[0]) for box, again in zip(boxes, found, strict=True))


def _look(
    locator: Locator, photos: list[Photo], views: list[tuple[int, np.ndarray]], factor: float
) -> Iterator[Detections]:
    """The whole grains in each view, which is a photo's index and a window, in that photo's pixels."""
    tiles, corners = [], []
    for index, window in views:
        pixels, corner = photos[index].view(window, factor)
        tiles.append(pixels[: locator.tile, : locator.tile])
        corners.append(np.tile(corner, 2))
    # Debris comes in any size.
    is_grain = np.array([role != DEBRIS for role in locator.card.roles.values()])
    for found, tile, corner in zip(
        map(locator.by_class, locator.detect_tiles(tiles)), tiles, corners, strict=True
    ):
        whole = edge_gaps(found.boxes, size_of(tile)) > EDGE_PX
        yield replace(found, boxes=found.boxes / factor + corner)[whole & is_grain[found.classes]]


def _busiest_windows(photo: Photo, factor: float, tile: int, most: int) -> Iterator[np.ndarray]:
    """Centred on detail of about a grain's size, as a grid would cut the few grains of a sparse slide.

    A median leaves the rim of the field of view out of that detail.
    """
    small, side = photo.view(np.array([0, 0, *photo.size]), factor / COARSE)[0], tile // COARSE
    detail = cv2.absdiff(small, cv2.medianBlur(small, 11)).astype(np.float32) ** 2
    busyness, size = cv2.GaussianBlur(detail.sum(axis=2), (0, 0), side / 5) + 1, np.array(size_of(small))
    for _ in range(min(most, len(tile_windows(size_of(small), side)))):
        peak = np.array(cv2.minMaxLoc(busyness)[3])
        x, y = corner = np.clip(peak - side // 2, 0, np.maximum(size - side, 0))
        yield np.append(corner, corner + side) * COARSE / factor
        busyness[y : y + side, x : x + side] = 0
        # A scale bar or a caption is busier than any grain, and must not take every window.
        (x0, y0), (x1, y1) = np.maximum(peak - size // 4, 0), peak + size // 4
        busyness[y0:y1, x0:x1] = VISITED * busyness[y0:y1, x0:x1]
