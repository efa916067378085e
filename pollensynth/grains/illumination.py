"""What a crop or a photo would look like with nothing on the slide."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import cv2
import numpy as np

from pollensynth.boxes import grow_boxes
from pollensynth.grains.optics import DARK_FIELD_LEVEL
from pollensynth.grains.quick import quantile, resample
from pollensynth.grains.shapes import box_mask, disc, largest_outline, resize_mask
from pollensynth.images import scaled_size, size_of
from pollensynth.recipe import Light

COARSE_GRAIN_PX = 8  # a photo's lighting is estimated at the scale where grains have this size
REFLECTING_BOXES, REFLECTING_CROP = 1.06, 1.2  # grains this much brighter than their slide reflect the light
MASKED_LEVEL = 12  # of black that an editor has painted, after JPEG
SAMPLES_ACROSS = 40  # a crop's light is told from a grid of at least so many pixels


def as_colour(levels: np.ndarray) -> tuple[int, int, int]:
    red, green, blue = np.rint(levels).astype(int).tolist()
    return red, green, blue


def crop_lighting(pixels: np.ndarray, light: Light | None = None) -> tuple[np.ndarray, Light]:
    """The colour of the slide in a crop, and its light. `light` settles that of a slide that is not dark."""
    colour = _surround_colour(pixels)
    if colour.max() < DARK_FIELD_LEVEL and pixels.mean() > colour.mean():
        return colour, "dark-field"
    if light and light != "dark-field":
        return colour, light
    reflects = quantile(_middle(_sampled(pixels)).mean(axis=2).ravel(), 0.5) > REFLECTING_CROP * colour.mean()
    return colour, "reflected" if reflects else "bright-field"


def bright_field_mask(pixels: np.ndarray, light: Light | None = None) -> np.ndarray | None:
    """Where the grain is, in a bright-field crop whose slide was painted black.

    Such a grain starts abruptly, and its wall is darker than its middle. In dark field the wall shines.
    """
    if light == "dark-field" or _surround_colour(pixels).max() > MASKED_LEVEL / 4:
        return None
    brightness = pixels.max(axis=2)
    if len(outline := largest_outline((brightness > MASKED_LEVEL).astype(np.uint8))) < 3:
        return None
    mask = cv2.drawContours(np.zeros_like(brightness), [outline], 0, (1,), cv2.FILLED)
    depth = cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L2, 5)[1:-1, 1:-1]
    if depth.max() < 8:
        return None
    rings = np.ceil(depth).astype(int).ravel()
    profile = np.bincount(rings, brightness.ravel()) / np.maximum(np.bincount(rings), 1)
    middle, wall = np.median(brightness[depth > depth.max() / 2]), profile[2 : len(profile) // 3 + 1]
    is_abrupt = profile[2] > 0.5 * wall.max()
    is_bright_field = (
        middle > 2 * DARK_FIELD_LEVEL and is_abrupt and wall.min() < 0.9 * middle > 0.7 * wall.max()
    )
    return (depth > 1).astype(np.uint8) if light == "bright-field" or is_bright_field else None


def _middle(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[:2]
    return pixels[height // 4 : height - height // 4, width // 4 : width - width // 4]


def _sampled(pixels: np.ndarray) -> np.ndarray:
    step = max(min(pixels.shape[:2]) // SAMPLES_ACROSS, 1)
    return pixels[step // 2 :: step, step // 2 :: step]


@lru_cache(maxsize=512)
def _rim(height: int, width: int) -> np.ndarray:
    """Rows and columns. Corners count twice, as a tight crop's sides touch the grain."""
    y, x = np.abs(np.linspace(-1, 1, height))[:, None], np.abs(np.linspace(-1, 1, width))
    return np.hstack([np.nonzero(np.maximum(x, y) > 0.94), np.nonzero(np.hypot(x, y) > 1.15)])


def _surround_colour(pixels: np.ndarray) -> np.ndarray:
    """The commonest colour on the rim."""
    pixels = _sampled(pixels)
    samples = pixels[*_rim(*pixels.shape[:2])].astype(np.float32)
    colour = quantile(samples, 0.5)
    for _ in range(2):
        distance = np.abs(samples - colour).sum(axis=1)
        colour = samples[distance <= quantile(distance, 0.6)].mean(axis=0)
    return colour


def fit_illumination(pixels: np.ndarray, outside: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """A plane per channel through the pixels marked `outside`, without those far from `colour`."""
    height, width = outside.shape
    terms = np.ones((height, width, 3), np.float32)
    terms[..., 1], terms[..., 2] = np.linspace(-1, 1, width), np.linspace(-1, 1, height)[:, None]
    outside = _sampled(outside)
    offsets, known = _sampled(pixels)[outside] - colour, _sampled(terms)[outside]
    plane = np.zeros((3, 3), np.float32)
    for _ in range(2 if len(offsets) > 20 else 0):
        error = np.abs(offsets - known @ plane).sum(axis=1)
        near = error <= quantile(error, 0.75)
        # The ridge keeps the plane level when the free pixels all lie on one side.
        ridge = np.diag([0, 0.05, 0.05]) * near.sum()
        plane = np.linalg.solve(known[near].T @ known[near] + ridge, known[near].T @ offsets[near])
    plane[0] += colour
    return np.maximum(cv2.transform(terms, plane.T), 0)


@dataclass(frozen=True)
class Lighting:
    """A photo's lighting, on a coarse grid."""

    colour: np.ndarray  # float32 (height, width, 3)
    lit: np.ndarray  # bool (height, width): false in the black surround
    light: Light

    def colour_at(self, photo_size: tuple[int, int], window: tuple[int, int, int, int]) -> np.ndarray:
        """The illumination of `window` in a copy of the photo that has `photo_size`."""
        x0, y0, x1, y1 = window
        sx, sy = np.divide(size_of(self.colour), photo_size)
        to_coarse = np.array([[sx, 0, (x0 + 0.5) * sx - 0.5], [0, sy, (y0 + 0.5) * sy - 0.5]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self.colour, to_coarse, (x1 - x0, y1 - y0), None, flags, cv2.BORDER_REPLICATE)

    @cached_property
    def slide(self) -> tuple[int, int, int]:
        """The usual colour of the bare slide."""
        return as_colour(np.median(self.colour[self.lit | ~self.lit.any()], axis=0))

    def lit_mask(self, size: tuple[int, int]) -> np.ndarray:
        return resize_mask(self.lit, size) > 0

    def is_lit(self, photo_size: tuple[int, int], points: np.ndarray) -> np.ndarray:
        """For each x, y in a copy of the photo that has `photo_size`."""
        coarse_size = np.array(size_of(self.lit))
        x, y = np.clip(points * coarse_size / photo_size, 0, coarse_size - 1).astype(int).T
        return self.lit[y, x]


def boxed_lighting(
    pixels: np.ndarray, boxes: np.ndarray, grain_px: float, light: Light | None = None
) -> Lighting:
    """Stain bleeds around grains, so well more than the boxes is left out.

    `light` settles whether a slide that is not dark is lit from below or from above.
    """
    scale = min(1, COARSE_GRAIN_PX / grain_px)
    covered = box_mask(scaled_size(size_of(pixels), scale), grow_boxes(boxes, 1.5) * scale)
    if covered.mean() > 0.7:
        covered = box_mask(size_of(covered), boxes * scale)
    lighting = photo_lighting(pixels, covered, grain_px)
    if lighting.light == "dark-field":
        return lighting
    if light in (None, "dark-field"):
        cores = box_mask(size_of(covered), grow_boxes(boxes, 0.5) * scale) > 0
        glow = resample(pixels, size_of(covered))[cores].sum(axis=1) / (
            lighting.colour[cores].sum(axis=1) + 1
        )
        light = "reflected" if len(glow) and np.median(glow) > REFLECTING_BOXES else "bright-field"
    return replace(lighting, light=light or lighting.light)


def photo_lighting(pixels: np.ndarray, covered: np.ndarray, grain_px: float) -> Lighting:
    """Lighting from the whole photo, since a grain in a cluster has only other grains around it.

    `covered` is a mask, of any size, of where the grains are.
    """
    coarse = resample(pixels, scaled_size(size_of(pixels), min(1, COARSE_GRAIN_PX / grain_px)))
    covered = resize_mask(covered, size_of(coarse))
    surround = black_surround(coarse, COARSE_GRAIN_PX, covered)
    known = (covered == 0) & ~surround
    filled = np.where(
        surround[..., None], coarse, cv2.convertScaleAbs(fill_holes(coarse.astype(np.float32), known))
    )
    # A median removes dirt and unboxed grains, yet follows the edge of the field of view.
    colour = np.where(surround[..., None], coarse, cv2.medianBlur(filled, 3 * COARSE_GRAIN_PX + 1))
    return lighting_from(colour.astype(np.float32))


def is_dark_field(photo: np.ndarray) -> bool:
    """Judged on the middle, as a bright field can have a black surround and a dark one many bright grains."""
    return bool(np.quantile(_middle(photo).max(axis=2), 0.6) < DARK_FIELD_LEVEL)


def black_surround(pixels: np.ndarray, grain_px: float, grains: np.ndarray | None = None) -> np.ndarray:
    """Where a bright-field photo is black, out to its border and over more than a grain.

    A heap of opaque grains is so too, and is told by the mask `grains`.
    """
    brightness = np.maximum.reduce(cv2.split(pixels))
    level = np.quantile(brightness[::2, ::2], 0.9)
    black = (brightness < 0.2 * level) & (not is_dark_field(pixels))
    _, parts, stats, _ = cv2.connectedComponentsWithStats(black.astype(np.uint8))
    outer = np.unique(np.concatenate([parts[0], parts[-1], parts[:, 0], parts[:, -1]]))
    areas = stats[:, cv2.CC_STAT_AREA]
    bare = areas if grains is None else np.bincount(parts[grains == 0], minlength=len(areas))
    return black & np.isin(parts, outer[((areas > (2 * grain_px) ** 2) & (2 * bare > areas))[outer]])


def lighting_from(colour: np.ndarray) -> Lighting:
    brightness = colour.max(axis=2)
    level = np.quantile(brightness, 0.9)
    dark_field = is_dark_field(colour)
    light: Light = "dark-field" if dark_field else "bright-field"
    lit = cv2.erode((dark_field | (brightness > 0.55 * level)).astype(np.uint8), disc(2)).astype(bool)
    # Medians leave steps of one grey level, which a blur takes out away from the edge of the field.
    return Lighting(np.where(lit[..., None], cv2.blur(colour, (5, 5)), colour), lit, light)


def fill_holes(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Continue float32 `values` smoothly into the pixels that are not `known`."""
    if known.all() or not known.any():
        return values
    weight = cv2.pyrDown(known.astype(np.float32))
    coarser = cv2.pyrDown(values * known[..., None]) / np.maximum(weight, 1e-6)[..., None]
    guess = cv2.pyrUp(fill_holes(coarser, weight > min(0.1, weight.max() / 2)), dstsize=size_of(values))
    return np.where(known[..., None], values, guess)
