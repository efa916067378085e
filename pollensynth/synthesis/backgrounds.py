"""Backgrounds: photos with their grains erased, and the windows of them that scenes are drawn on."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from pollensynth.grains.cache import read_holes
from pollensynth.grains.harvest import BackgroundPhoto
from pollensynth.grains.illumination import Lighting, photo_lighting
from pollensynth.grains.quick import blend, resample
from pollensynth.grains.shapes import disc
from pollensynth.images import read_rgb, resize, scaled_size, size_of

CLEARANCE_STEP = 8  # pixels per cell of a clearance map
MIN_LIT_SHARE = 0.6  # of a scene, where the photo allows it
UNEVENNESS, STRAY_LIGHT = 0.04, 14  # of a plain slide: in its logarithm, and in grey levels


@dataclass(frozen=True)
class Background:
    pixels: np.ndarray
    clearance: np.ndarray  # distance in pixels to the black surround, one cell per CLEARANCE_STEP

    @staticmethod
    def all_lit(pixels: np.ndarray) -> "Background":
        """A square with no black surround."""
        side = len(pixels)
        return Background(pixels, np.full((-(-side // CLEARANCE_STEP),) * 2, side, np.float32))

    def window(self, side: int, rng: np.random.Generator) -> "Background":
        """A random square that is mostly lit, in a random one of its eight orientations."""
        cells = -(-side // CLEARANCE_STEP)
        spare = (np.array(self.pixels.shape[:2]) - side) // CLEARANCE_STEP
        corners = (rng.random((16, 2)) * (spare + 1)).astype(int).tolist()

        def lit(corner: list[int]) -> float:
            part = self.clearance[corner[0] :: 4, corner[1] :: 4][: cells // 4, : cells // 4]
            return np.count_nonzero(part) / part.size

        y, x = next((each for each in corners if lit(each) >= MIN_LIT_SHARE), None) or max(corners, key=lit)
        background, y, x = (self._transposed, x, y) if rng.random() < 0.5 else (self, y, x)
        top, left = y * CLEARANCE_STEP, x * CLEARANCE_STEP
        parts = (
            background.pixels[top : top + side, left : left + side],
            background.clearance[y : y + cells, x : x + cells],
        )
        flip = int(rng.integers(-1, 3))
        return Background(*(cv2.flip(part, flip) if flip < 2 else part.copy() for part in parts))

    @cached_property
    def _transposed(self) -> "Background":
        return Background(cv2.transpose(self.pixels), cv2.transpose(self.clearance))


def plain_slide(colour: tuple[int, int, int], side: int, rng: np.random.Generator) -> Background:
    """An unevenly lit slide of about this colour, for grains that have no photo to go on."""
    coarse = (
        np.exp(rng.normal(0, UNEVENNESS, (3, 3, 1))) * colour + rng.uniform(0, STRAY_LIGHT) * rng.random()
    )
    pixels = cv2.resize(cv2.convertScaleAbs(cv2.resize(coarse, (24, 24))), (side, side))
    return Background.all_lit(pixels)


def clean_background(photo: BackgroundPhoto, factor: float, min_side: int) -> Background:
    """The photo at the output's scale, without grains, and mirrored out to `min_side` if it is smaller."""
    pixels = read_rgb(photo.image.path, scaled_size(photo.image.size, factor))
    holes, grain_px = read_holes(photo.cache_file), photo.traits.grain_px * factor
    lighting = photo_lighting(pixels, holes, grain_px)
    if holes.any():
        pixels = _erase(pixels, lighting, holes, grain_px)
    lit = cv2.resize(lighting.lit.astype(np.uint8), size_of(pixels), interpolation=cv2.INTER_NEAREST)
    short_y, short_x = np.maximum(min_side - np.array(lit.shape), 0)
    pixels, lit = (
        cv2.copyMakeBorder(part, 0, short_y, 0, short_x, cv2.BORDER_REFLECT) for part in (pixels, lit)
    )
    cells = cv2.distanceTransform(lit[::CLEARANCE_STEP, ::CLEARANCE_STEP].copy(), cv2.DIST_L2, 3)
    return Background(pixels, np.minimum(cells, min_side) * CLEARANCE_STEP)


def _erase(pixels: np.ndarray, lighting: Lighting, holes: np.ndarray, grain_px: float) -> np.ndarray:
    """Fill the holes with the illumination, and with the fine texture of a bare part of the same photo."""
    size = size_of(pixels)
    soft = max(1, round(0.12 * grain_px * holes.shape[1] / size[0]))
    weight = cv2.blur(cv2.dilate(holes, disc(soft)).astype(np.float32), (2 * soft - 1, 2 * soft - 1))
    smooth = resize(cv2.convertScaleAbs(lighting.colour), size)
    x0, y0, x1, y1 = _emptiest_square(pixels, lighting, weight > 0, grain_px)
    bare = pixels[y0:y1, x0:x1].astype(np.int16) - cv2.blur(pixels[y0:y1, x0:x1], (15, 15))
    texture = cv2.copyMakeBorder(bare, 0, size[1] - (y1 - y0), 0, size[0] - (x1 - x0), cv2.BORDER_REFLECT)
    share = resize(cv2.convertScaleAbs(np.maximum(weight, holes), alpha=255), size)
    return blend(cv2.add(smooth, texture, dtype=cv2.CV_8U), pixels, share)


def _emptiest_square(
    pixels: np.ndarray, lighting: Lighting, holes: np.ndarray, grain_px: float
) -> tuple[int, int, int, int]:
    """The most even square of up to two grains across that is lit and clear of the holes."""
    size = size_of(holes)
    free = lighting.lit_mask(size) & ~holes
    room = cv2.distanceTransform(np.pad(free, 1).astype(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
    step = pixels.shape[1] / size[0]
    reach = int(max(1, min(room.max() - 1, grain_px / step)))
    grey = cv2.cvtColor(resample(pixels, size), cv2.COLOR_RGB2GRAY).astype(np.float32)
    roughness = cv2.blur((grey - cv2.blur(grey, (5, 5))) ** 2, (2 * reach + 1, 2 * reach + 1))
    y, x = np.unravel_index(np.argmin(np.where(room > reach, roughness, np.inf)), room.shape)
    x0, y0 = (max(0, round((centre - reach) * step)) for centre in (x, y))
    side = round(2 * reach * step) if room.max() > reach else 1
    return x0, y0, min(x0 + side, pixels.shape[1]), min(y0 + side, pixels.shape[0])
