"""What a photo holds besides its boxed grains: grains that nobody boxed, and debris."""

from dataclasses import dataclass

import cv2
import numpy as np

from pollensynth.boxes import as_boxes, grow_boxes
from pollensynth.grains.illumination import Lighting, black_surround
from pollensynth.grains.optics import contrast_of, transmittance_of
from pollensynth.grains.quick import resample
from pollensynth.grains.shapes import box_mask, disc, fill_outlines, outline_solidity
from pollensynth.images import resize, scaled_size, size_of

SEARCH_GRAIN_PX = 24  # the search runs at the scale where grains have this size
MOST_DEBRIS = 12  # pieces taken from one photo
# Contrasts, as shares of the boxed grains' own.
VISIBLE, DENSE, GRAIN_CORE = 0.2, 0.4, 0.55


@dataclass(frozen=True)
class Clutter:
    holes: np.ndarray  # a reduced uint8 mask of everything that is or may be a grain
    debris: np.ndarray  # boxes, in the photo's pixels, around things that are surely no grain
    unboxed: int  # how many things with no box have the size, shape and density of a grain


def find_clutter(pixels: np.ndarray, lighting: Lighting, boxes: np.ndarray, grain_px: float) -> Clutter:
    """Whatever is as thick and as dense as the boxed grains counts as one: left in, it would teach misses.

    A photo with no boxes is grain-free by its owner's word, so all that shows in it is debris.
    """
    scale = min(1, SEARCH_GRAIN_PX / grain_px)
    small = resample(pixels, scaled_size(size_of(pixels), scale))
    size, radius = size_of(small), grain_px * scale / 2
    colour = resize(lighting.colour, size)
    transmittance = transmittance_of(small, colour, lighting.light)
    contrast = contrast_of(transmittance)
    holes = box_mask(size, grow_boxes(boxes, 1.1) * scale)
    surround = black_surround(small, 2 * radius, holes)
    contrast[surround] = 0
    typical, lookalikes = 0.5, 0
    if len(boxes):
        cores = box_mask(size, grow_boxes(boxes, 0.7) * scale) > 0
        typical = float(np.quantile(contrast[cores], 0.6))
        unboxed = _unboxed_grains(contrast / max(typical, 0.01), surround, radius)
        unboxed -= _unlike_grains(unboxed * (holes == 0), cv2.log(transmittance), cores)
        lookalikes = _count_round(unboxed * (holes == 0), radius)
        holes |= cv2.dilate(unboxed, disc(0.4 * radius))
    holes[surround] = 0
    off_limits = cv2.dilate(holes | ~lighting.lit_mask(size), disc(1))
    debris = _debris_boxes(contrast, max(VISIBLE * typical, 0.05), off_limits, radius) / scale
    return Clutter(holes, debris, lookalikes)


def _count_round(blobs: np.ndarray, radius: float) -> int:
    outlines = cv2.findContours(blobs, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    areas = [(cv2.contourArea(each), np.pi * cv2.minEnclosingCircle(each)[1] ** 2) for each in outlines]
    return sum(0.4 < area / (np.pi * radius**2) < 1.5 and area > 0.7 * circle for area, circle in areas)


def _unboxed_grains(contrast: np.ndarray, surround: np.ndarray, radius: float) -> np.ndarray:
    dense = cv2.morphologyEx((contrast > DENSE).astype(np.uint8), cv2.MORPH_CLOSE, disc(0.1 * radius))
    # A colourless grain is only a ring, and one half under the surround is thick only together with it.
    solid = cv2.morphologyEx(
        fill_outlines(dense, np.pi * (2 * radius) ** 2), cv2.MORPH_OPEN, disc(0.12 * radius)
    )
    thick = solid * cv2.morphologyEx(solid | surround, cv2.MORPH_OPEN, disc(0.3 * radius))
    _, blobs = cv2.connectedComponents(thick)
    core = cv2.blur(contrast, (2 * round(0.2 * radius) + 1,) * 2) > GRAIN_CORE
    return np.isin(blobs, blobs[core & (thick > 0)]).astype(np.uint8)


def _unlike_grains(blobs: np.ndarray, density: np.ndarray, cores: np.ndarray) -> np.ndarray:
    """The blobs that are both ragged and of another colour than the boxed grains. One alone is no proof."""
    hue = density[cores].mean(axis=0)
    unlike = np.zeros_like(blobs)
    for outline in cv2.findContours(blobs, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if outline_solidity(outline) < 0.9:
            blob = cv2.drawContours(np.zeros_like(blobs), [outline], 0, (1,), cv2.FILLED) * blobs
            own = np.array(cv2.mean(density, blob)[:3])
            if own @ hue < 0.93 * np.linalg.norm(own) * np.linalg.norm(hue):
                unlike |= blob
    return unlike


def _debris_boxes(
    contrast: np.ndarray, threshold: float, off_limits: np.ndarray, radius: float
) -> np.ndarray:
    """The most striking specks, fibres and stains that stand clear of every grain."""
    visible = cv2.morphologyEx((contrast > threshold).astype(np.uint8), cv2.MORPH_CLOSE, disc(0.15 * radius))
    count, pieces, stats, _ = cv2.connectedComponentsWithStats(visible)
    weight = np.bincount(pieces.astype(int).ravel(), contrast.ravel(), count)
    length = stats[:, 2:4].max(axis=1)
    weight[(length < 0.5 * radius) | (length > 8 * radius)] = 0
    weight[pieces[off_limits > 0].astype(int)] = weight[0] = 0
    best = [index for index in np.argsort(-weight, kind="stable")[:MOST_DEBRIS] if weight[index]]
    boxes = as_boxes([(x, y, x + width, y + height) for x, y, width, height, _ in stats[best]])
    # A grain in the corner of a piece's box would be pasted with it.
    around = np.maximum(grow_boxes(boxes, 1.4), 0).round().astype(int)
    return boxes[[not off_limits[y0:y1, x0:x1].any() for x0, y0, x1, y1 in around]]
