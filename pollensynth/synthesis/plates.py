"""Clean plates: photos with their grains erased, from which scenes take their backgrounds."""

from dataclasses import dataclass

import cv2
import numpy as np

from pollensynth.boxes import box_sizes, grow_boxes
from pollensynth.grains.harvest import Backdrop
from pollensynth.grains.illumination import Lighting, box_mask, photo_lighting
from pollensynth.grains.optics import contrast_of, disc, effect_of
from pollensynth.images import read_rgb, resize, scaled_size, size_of

SEARCH_GRAIN_PX = 20  # unboxed grains are looked for at the scale where grains have this size
CLEARANCE_STEP = 8  # pixels per cell of a clearance map
MIN_LIT_SHARE = 0.6  # of a scene, where the photo allows it


@dataclass(frozen=True)
class Plate:
    pixels: np.ndarray
    clearance: np.ndarray  # distance in pixels to the black surround, one cell per CLEARANCE_STEP

    def window(self, side: int, rng: np.random.Generator) -> "Plate":
        """A random square that is mostly lit, in a random one of its eight orientations."""
        cells = -(-side // CLEARANCE_STEP)
        spare = (np.array(self.pixels.shape[:2]) - side) // CLEARANCE_STEP
        corners = rng.integers(spare + 1, size=(16, 2))
        lit = [np.mean(self.clearance[y : y + cells : 4, x : x + cells : 4] > 0) for y, x in corners]
        y, x = corners[np.argmax(np.minimum(lit, MIN_LIT_SHARE))]
        top, left = y * CLEARANCE_STEP, x * CLEARANCE_STEP
        parts = [
            self.pixels[top : top + side, left : left + side],
            self.clearance[y : y + cells, x : x + cells],
        ]
        if rng.random() < 0.5:
            parts = [cv2.transpose(part) for part in parts]
        flip = int(rng.integers(-1, 3))
        return Plate(*(cv2.flip(part, flip) if flip < 2 else part.copy() for part in parts))


def clean_plate(backdrop: Backdrop, factor: float, grain_px: float, min_side: int) -> Plate:
    """The photo at the output's scale, without grains, and mirrored out to `min_side` if it is smaller."""
    pixels = read_rgb(backdrop.image.path, scaled_size(backdrop.image.size, factor))
    boxes = backdrop.boxes * factor
    grain_px = float(np.median(box_sizes(boxes))) if len(boxes) else grain_px
    lighting = photo_lighting(pixels, boxes, grain_px)
    if len(boxes):
        pixels = _erase(pixels, lighting, _grain_like(pixels, lighting, boxes, grain_px), grain_px)
    lit = cv2.resize(lighting.lit.astype(np.uint8), size_of(pixels), interpolation=cv2.INTER_NEAREST)
    short_y, short_x = np.maximum(min_side - np.array(lit.shape), 0)
    pixels, lit = (
        cv2.copyMakeBorder(part, 0, short_y, 0, short_x, cv2.BORDER_REFLECT) for part in (pixels, lit)
    )
    cells = cv2.distanceTransform(lit[::CLEARANCE_STEP, ::CLEARANCE_STEP].copy(), cv2.DIST_L2, 3)
    return Plate(pixels, np.minimum(cells, min_side) * CLEARANCE_STEP)


def _grain_like(pixels: np.ndarray, lighting: Lighting, boxes: np.ndarray, grain_px: float) -> np.ndarray:
    """A reduced mask of the boxes, and of whatever else is as large and as dense as the grains in them.

    Real sets leave some grains without a box. On a background, those would teach that pollen is nothing.
    """
    scale = min(1, SEARCH_GRAIN_PX / grain_px)
    small = resize(pixels, scaled_size(size_of(pixels), scale))
    size, radius = size_of(small), grain_px * scale / 2
    contrast = contrast_of(effect_of(small, resize(lighting.colour, size), lighting.dark_field))
    typical = np.quantile(contrast[box_mask(size, grow_boxes(boxes, 0.7) * scale)], 0.6)
    dense = (contrast > 0.4 * typical) & (
        resize(lighting.colour, size).max(axis=2) > 0.2 * lighting.colour.max()
    )
    closed = cv2.morphologyEx(dense.astype(np.uint8), cv2.MORPH_CLOSE, disc(0.1 * radius))
    # A colourless grain is only a ring, so small outlines are filled.
    rings = cv2.findContours(closed, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    for ring in rings:
        if cv2.contourArea(ring) < np.pi * (2 * radius) ** 2:
            cv2.drawContours(closed, [ring], 0, (1,), cv2.FILLED)
    blobs = cv2.morphologyEx(closed, cv2.MORPH_OPEN, disc(0.35 * radius))
    return cv2.dilate(blobs, disc(0.4 * radius)) | box_mask(size, grow_boxes(boxes, 1.1) * scale)


def _erase(pixels: np.ndarray, lighting: Lighting, holes: np.ndarray, grain_px: float) -> np.ndarray:
    """Fill the holes with the illumination, and with the fine texture of a bare part of the same photo."""
    size = size_of(pixels)
    soft = max(1, round(0.12 * grain_px * holes.shape[1] / size[0]))
    weight = cv2.blur(cv2.dilate(holes, disc(soft)).astype(np.float32), (2 * soft - 1, 2 * soft - 1))
    smooth = resize(cv2.convertScaleAbs(lighting.colour), size)
    x0, y0, x1, y1 = _barest_square(pixels, lighting, weight > 0, grain_px)
    texture = pixels[y0:y1, x0:x1].astype(np.int16) - cv2.blur(pixels[y0:y1, x0:x1], (15, 15))
    texture = cv2.copyMakeBorder(texture, 0, size[1] - (y1 - y0), 0, size[0] - (x1 - x0), cv2.BORDER_REFLECT)
    weight = resize(np.maximum(weight, holes), size)
    return cv2.blendLinear(cv2.add(smooth, texture, dtype=cv2.CV_8U), pixels, weight, 1 - weight)


def _barest_square(
    pixels: np.ndarray, lighting: Lighting, holes: np.ndarray, grain_px: float
) -> tuple[int, int, int, int]:
    """The most even square of up to two grains across that is lit and clear of the holes."""
    size = size_of(holes)
    free = (resize(lighting.lit.astype(np.float32), size) > 0.99) & ~holes
    room = cv2.distanceTransform(np.pad(free, 1).astype(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
    step = pixels.shape[1] / size[0]
    reach = int(max(1, min(room.max() - 1, grain_px / step)))
    grey = cv2.cvtColor(resize(pixels, size), cv2.COLOR_RGB2GRAY).astype(np.float32)
    roughness = cv2.blur((grey - cv2.blur(grey, (5, 5))) ** 2, (2 * reach + 1, 2 * reach + 1))
    y, x = np.unravel_index(np.argmin(np.where(room > reach, roughness, np.inf)), room.shape)
    x0, y0 = (max(0, round((centre - reach) * step)) for centre in (x, y))
    side = round(2 * reach * step) if room.max() > reach else 1
    return x0, y0, min(x0 + side, pixels.shape[1]), min(y0 + side, pixels.shape[0])
