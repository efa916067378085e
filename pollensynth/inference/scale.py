"""Finding, from the photos alone, how much to resize them to suit a network."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from pollensynth.boxes import box_sizes
from pollensynth.errors import UserError
from pollensynth.images import read_rgb, resize, scaled_size, size_of
from pollensynth.inference.detector import EDGE_PX, Detections, Detector, join
from pollensynth.tiling import tile_windows

PHOTOS = 8
PIXELS_PER_TRIAL = 2_400_000
LARGEST_FACTOR = 4
TRIAL_STEP = 2**0.5
SUREST = 12  # a trial is rated by this many of its detections
MIN_RATING = 0.15


def estimate_factor(detector: Detector, paths: Sequence[Path]) -> float:
    """The network's pixels per photo pixel, for photos that share one magnification.

    The network is tried at a ladder of scales. From the one where it is surest, the factor is
    corrected until the grains found have the sizes that their classes had in training.
    """
    photos = [
        read_rgb(paths[index]) for index in np.unique(np.linspace(0, len(paths) - 1, PHOTOS).astype(int))
    ]
    ratings: dict[float, float] = {}
    for factor in _ladder(detector, photos):
        ratings[factor] = _rating(_trial(detector, photos, factor))
        if ratings[factor] < max(ratings.values()) - 0.35:
            break
    factor = max(ratings, key=ratings.__getitem__)
    if ratings[factor] < MIN_RATING:
        raise UserError(
            f"The scale of {paths[0].parent} cannot be estimated: the model finds no grains at any size. "
            "Give --grain-px, the typical grain's width in these photos, or --um-per-px, or train for longer."
        )
    for _ in range(2):
        factor *= _correction(_trial(detector, photos, factor), np.array(detector.card.class_sizes_px))
    return float(factor)


def _ladder(detector: Detector, photos: list[np.ndarray]) -> Iterator[float]:
    """From the scale at which a photo is about three grains wide, upwards."""
    factor = 3 * float(np.median(detector.card.class_sizes_px)) / max(max(size_of(photo)) for photo in photos)
    while True:
        yield factor
        factor *= TRIAL_STEP
        if factor > LARGEST_FACTOR:
            return


def _trial(detector: Detector, photos: list[np.ndarray], factor: float) -> Detections:
    """The whole grains in the busiest tiles of each photo at this scale."""
    per_photo = max(1, PIXELS_PER_TRIAL // detector.tile**2 // len(photos))
    tiles = []
    for photo in photos:
        pixels = resize(photo, scaled_size(size_of(photo), factor))
        own = [pixels[y0:y1, x0:x1] for x0, y0, x1, y1 in tile_windows(size_of(pixels), detector.tile)]
        tiles += [tile.copy() for tile in sorted(own, key=_busyness, reverse=True)[:per_photo]]
    return join(
        [
            found[
                (found.boxes[:, :2] > EDGE_PX).all(axis=1)
                & (found.boxes[:, 2:] + EDGE_PX < size_of(tile)).all(axis=1)
            ]
            for found, tile in zip(detector.detect_tiles(tiles), tiles, strict=True)
        ]
    )


def _busyness(tile: np.ndarray) -> float:
    """Detail at about the size of a grain. A median leaves the rim of the field of view out of it."""
    small = resize(tile, scaled_size(size_of(tile), 0.125))
    return float((cv2.absdiff(small, cv2.medianBlur(small, 11)).astype(np.float32) ** 2).mean())


def _rating(found: Detections) -> float:
    """The mean of the best scores, weighted towards the very best so that a few grains are enough."""
    best = np.sort(np.append(found.scores, np.zeros(SUREST)))[: -SUREST - 1 : -1]
    return float(np.average(best, weights=1 / np.arange(1, SUREST + 1)))


def _correction(found: Detections, class_sizes: np.ndarray) -> float:
    if not len(found.boxes):
        return 1
    sure = found[found.scores >= 0.6 * found.scores.max()]
    return float(np.median(class_sizes[sure.classes] / box_sizes(sure.boxes)))
