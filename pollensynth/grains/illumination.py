"""What a crop or a photo would look like with nothing on the slide."""

from dataclasses import dataclass

import cv2
import numpy as np

from pollensynth.boxes import grow_boxes
from pollensynth.grains.optics import DARK_FIELD_LEVEL, disc
from pollensynth.images import resize, scaled_size, size_of

COARSE_GRAIN_PX = 8  # a photo's lighting is estimated at the scale where grains have this size


def surround_colour(pixels: np.ndarray) -> np.ndarray:
    """The commonest colour on the rim of a crop. Corners count most, as a tight crop's sides touch the grain."""
    height, width = pixels.shape[:2]
    y, x = np.abs(np.linspace(-1, 1, height))[:, None], np.abs(np.linspace(-1, 1, width))
    samples = np.vstack([pixels[np.maximum(x, y) > 0.94], pixels[np.hypot(x, y) > 1.15]]).astype(np.float32)
    colour = np.median(samples, axis=0)
    for _ in range(2):
        distance = np.abs(samples - colour).sum(axis=1)
        colour = samples[distance <= np.quantile(distance, 0.6)].mean(axis=0)
    return colour


def fit_illumination(pixels: np.ndarray, outside: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """A plane per channel through the pixels marked `outside`, without those far from `colour`."""
    height, width = outside.shape
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j].astype(np.float32)
    terms = np.dstack([np.ones_like(x), x, y])
    offsets, known = pixels[outside] - colour, terms[outside]
    plane = np.zeros((3, 3), np.float32)
    for _ in range(2 if len(offsets) > 20 else 0):
        error = np.abs(offsets - known @ plane).sum(axis=1)
        near = error <= np.quantile(error, 0.75)
        # The ridge keeps the plane level when the free pixels all lie on one side.
        ridge = np.diag([0, 0.05, 0.05]) * near.sum()
        plane = np.linalg.solve(known[near].T @ known[near] + ridge, known[near].T @ offsets[near])
    return np.maximum(colour + terms @ plane, 0).astype(np.float32)


@dataclass(frozen=True)
class Lighting:
    """A photo's lighting, on a coarse grid."""

    colour: np.ndarray  # float32 (height, width, 3)
    lit: np.ndarray  # bool (height, width): false in the black surround
    dark_field: bool

    def colour_at(self, photo_size: tuple[int, int], window: tuple[int, int, int, int]) -> np.ndarray:
        """The illumination of `window` in a copy of the photo that has `photo_size`."""
        x0, y0, x1, y1 = window
        sx, sy = np.divide(size_of(self.colour), photo_size)
        to_coarse = np.array([[sx, 0, (x0 + 0.5) * sx - 0.5], [0, sy, (y0 + 0.5) * sy - 0.5]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self.colour, to_coarse, (x1 - x0, y1 - y0), None, flags, cv2.BORDER_REPLICATE)

    def is_lit(self, photo_size: tuple[int, int], points: np.ndarray) -> np.ndarray:
        """For each x, y in a copy of the photo that has `photo_size`."""
        coarse_size = np.array(size_of(self.lit))
        x, y = np.clip(points * coarse_size / photo_size, 0, coarse_size - 1).astype(int).T
        return self.lit[y, x]


def photo_lighting(pixels: np.ndarray, boxes: np.ndarray, grain_px: float) -> Lighting:
    """Lighting from the whole photo, since a grain in a cluster has only other grains around it."""
    scale = min(1, COARSE_GRAIN_PX / grain_px)
    coarse = resize(pixels, scaled_size(size_of(pixels), scale))
    covered = box_mask(size_of(coarse), grow_boxes(boxes, 1.5) * scale)
    filled = fill_holes(coarse.astype(np.float32), ~covered).astype(np.uint8)
    # A median removes dirt and unboxed grains, yet follows the edge of the field of view.
    colour = cv2.medianBlur(filled, 3 * COARSE_GRAIN_PX + 1).astype(np.float32)
    brightness = colour.max(axis=2)
    level = np.quantile(brightness, 0.9)
    dark_field = bool(level < DARK_FIELD_LEVEL)
    lit = np.ones_like(covered) if dark_field else brightness > 0.55 * level
    lit = cv2.erode(lit.astype(np.uint8), disc(2)).astype(bool)
    # The median also leaves steps of one grey level, which a blur takes out away from that edge.
    return Lighting(np.where(lit[..., None], cv2.blur(colour, (5, 5)), colour), lit, dark_field)


def box_mask(size: tuple[int, int], boxes: np.ndarray) -> np.ndarray:
    mask = np.zeros(size[::-1], bool)
    for x0, y0, x1, y1 in np.maximum(np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]), 0).astype(
        int
    ):
        mask[y0:y1, x0:x1] = True
    return mask


def fill_holes(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Continue float32 `values` smoothly into the pixels that are not `known`."""
    if known.all() or not known.any():
        return values
    weight = cv2.pyrDown(known.astype(np.float32))
    coarser = cv2.pyrDown(values * known[..., None]) / np.maximum(weight, 1e-6)[..., None]
    guess = cv2.pyrUp(fill_holes(coarser, weight > min(0.1, weight.max() / 2)), dstsize=size_of(values))
    return np.where(known[..., None], values, guess)
