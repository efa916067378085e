"""The features by which an image is recognised again, cached by content, and two ways to compare them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from pollensynth.boxes import Box, as_boxes, box_areas
from pollensynth.cache import mark_used
from pollensynth.digests import source_digest, text_digest
from pollensynth.errors import UnreadableImage
from pollensynth.images import fit, read_rgb, resize, scaled_size
from pollensynth.storage import cache_dir, write_atomically

THUMBNAIL_PX = 96
CROP_PX, PHOTO_PX = 96, 1024  # longer sides, when keypoints are sought
CROP_KEYPOINTS, PHOTO_KEYPOINTS = 120, 1500

# Where the grains are: the image is one, or they are in its boxes.
Grains = Literal["crop", "boxes"]
# `thumbnail`: grey, stretched to a square. With keypoints, strongest first: their `points` as x and y,
# `angles` in degrees, SIFT `descriptors`, the `objects` that they lie on, and a crop's `grey` image.
Features = dict[str, np.ndarray]

_KD_FOREST: dict[str, bool | int | float | str] = {"algorithm": 1, "trees": 2}
_LEAVES_VISITED = 32


@dataclass(frozen=True)
class Subject:
    """An image to compare with others. Without `grains`, only copies of it are sought."""

    path: Path
    digest: str
    size: tuple[int, int]
    grains: Grains | None = None
    boxes: tuple[Box, ...] = ()
    bare: bool = False  # it shows no grain
    place: tuple[str, ...] = ()  # sorting by this brings likely re-shots together

    @cached_property
    def cache_file(self) -> Path:
        code = source_digest("images.py", "splitting/features.py")
        key = text_digest(code, self.digest, self.grains, self.boxes)
        return cache_dir() / "duplicates" / key[:2] / f"{key}.safetensors"

    def load(self) -> Features:
        return load_file(self.cache_file)

    def is_cached(self) -> bool:
        mark_used(self.cache_file)
        try:
            with safe_open(self.cache_file, "numpy"):
                return True
        except (FileNotFoundError, SafetensorError):
            return False


def extract(subject: Subject) -> str | None:
    """Decode the image and cache its features. If it cannot be decoded, return the reason."""
    # A JPEG decoded at an eighth of its size is too coarse for a thumbnail, hence the margin.
    side = PHOTO_PX if subject.grains == "boxes" else 4 * THUMBNAIL_PX
    try:
        pixels = read_rgb(subject.path, scaled_size(subject.size, min(1, side / max(subject.size))))
    except UnreadableImage as error:
        return error.reason
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    features = {"thumbnail": resize(grey, (THUMBNAIL_PX, THUMBNAIL_PX))}
    if subject.grains == "crop":
        grey = fit(grey, CROP_PX, enlarge=True)
        grey = cv2.normalize(grey, grey.copy(), 0, 255, cv2.NORM_MINMAX)
        features |= _keypoints(grey, np.ones(grey.shape, np.int32), CROP_KEYPOINTS) | {"grey": grey}
    elif subject.grains:
        boxes = as_boxes(subject.boxes) * grey.shape[1] / subject.size[0]
        features |= _keypoints(grey, _object_map(grey.shape, boxes), PHOTO_KEYPOINTS)
    write_atomically(subject.cache_file, save(features))
    return None


def _object_map(shape: tuple[int, ...], boxes: np.ndarray) -> np.ndarray:
    """The oval in each box, numbered from 1. Lens dirt would match everywhere else."""
    objects = np.zeros(shape, np.int32)
    for number, (x0, y0, x1, y1) in enumerate(boxes[np.argsort(-box_areas(boxes))].tolist(), 1):
        cv2.ellipse(objects, (((x0 + x1) / 2, (y0 + y1) / 2), (x1 - x0, y1 - y0), 0), (number,), cv2.FILLED)
    return objects


def _keypoints(grey: np.ndarray, objects: np.ndarray, limit: int) -> Features:
    # SIFT's own limit applies before the mask, and would be spent on dirt.
    sift = cv2.SIFT.create(limit if objects.all() else 0, contrastThreshold=0.01)
    found, descriptors = sift.detectAndCompute(grey, (objects > 0).astype(np.uint8))
    order = np.argsort([-point.response for point in found], kind="stable")[:limit]
    points = np.array([point.pt for point in found], np.float32).reshape(-1, 2)[order]
    columns, rows = np.rint(points).astype(int).T
    return {
        "points": points,
        "angles": np.array([point.angle for point in found], np.float32)[order],
        "descriptors": np.asarray(descriptors if found else [], np.uint8).reshape(-1, 128)[order],
        "objects": objects[rows, columns],
    }


class NeighbourIndex:
    """Approximate nearest neighbours among float32 rows. The same rows always give the same answers."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows  # FLANN reads them in place
        cv2.setRNGSeed(0)
        self._index = cv2.flann.Index(rows, _KD_FOREST)

    def nearest(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Row numbers and distances, nearest first, each of shape (len(queries), at most count)."""
        rows, squares = self._index.knnSearch(
            queries, min(count, len(self._rows)), params={"checks": _LEAVES_VISITED}
        )
        return rows, np.sqrt(squares)


def blurred(grey: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(grey.astype(np.float32, copy=False), (0, 0), sigma)


def texture_agreement(first: np.ndarray, second: np.ndarray, where: np.ndarray) -> float:
    """The median local correlation of two aligned grey images, in which a few strong edges count little.

    Two pictures of one thing share their fine texture, and two look-alikes do not.
    """
    a, b = (blurred(grey, 0.6) - blurred(grey, 1) for grey in (first, second))
    local = blurred(a * b, 3) / np.sqrt(blurred(a * a, 3) * blurred(b * b, 3) + 1e-6)
    return float(np.median(local[where])) if where.any() else 0
