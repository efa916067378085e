"""Cut-outs made ready to paste, and their poses. A point is x + iy."""

import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from pollensynth.grains.cache import StoredCut
from pollensynth.grains.optics import UNITY
from pollensynth.grains.outline import Ellipse
from pollensynth.grains.quick import blend, resample
from pollensynth.images import scaled_size, size_of
from pollensynth.synthesis.canvas import overlap

# Outside the outline, as shares of the grain's size: the diffraction rim is kept, then fades out.
RIM, FADED = 0.025, 0.09
BEARINGS = 48
_NOTHING_PACKED = np.array([UNITY, UNITY, UNITY, 0], np.uint8).view(np.uint32)[0]
_TURN = np.linspace(0, 2 * np.pi, BEARINGS, endpoint=False)
DIRECTIONS = np.exp(1j * _TURN)
_MIRRORED = DIRECTIONS.conj()
LARGEST_POSE = 1.15  # of the largest planned size, with jitter and stretch

DENSITY_STEP = 0.01
_LEVELS = np.arange(256)
PER_RADIAN = BEARINGS / math.tau


def _bearings_of(offsets: np.ndarray) -> np.ndarray:
    """The nearest of BEARINGS to each x + iy. Those below zero count back from the last."""
    return np.rint(np.arctan2(offsets.imag, offsets.real) * PER_RADIAN).astype(int)


def density_curve(log_factor: float, shadows_only: bool = False) -> np.ndarray:
    """The table that multiplies a transmittance's optical density by exp(`log_factor`)."""
    return _curve(round(log_factor / DENSITY_STEP), shadows_only)


@cache
def _curve(steps: int, shadows_only: bool) -> np.ndarray:
    power = np.where(shadows_only & (_LEVELS > UNITY), 1, math.exp(steps * DENSITY_STEP))
    return np.minimum(UNITY * (_LEVELS / UNITY) ** power + 0.5, 255).astype(np.uint8)


class Pose(NamedTuple):
    """It maps z to along·z + across·z̄, keeping areas: a rotation, perhaps a mirror, and a slight stretch."""

    size_px: float
    along: complex
    across: complex


@dataclass(frozen=True)
class Sprite:
    """Transmittance and mask are one four-channel image, so that they cannot come apart when it turns."""

    levels: list[np.ndarray]  # each half the area of the one before
    size_px: float  # of the grain in the first level
    radii: np.ndarray  # from the centre to the outline at each of BEARINGS, in grain sizes

    def radii_at(self, pose: Pose) -> np.ndarray:
        size_px, along, across = pose
        hand = 1 if abs(along) > abs(across) else -1
        sources = hand * along.conjugate() * DIRECTIONS - hand * across * _MIRRORED
        return self.radii[_bearings_of(sources)] * (size_px / np.abs(sources))

    @cached_property
    def hull(self) -> np.ndarray:
        """Points around the outline, as offsets from the centre in the first level's pixels."""
        points = self.radii * self.size_px * DIRECTIONS / math.cos(math.pi / BEARINGS)
        return points.view(float).reshape(-1, 1, 2).astype(np.float32)

    def draw(self, pose: Pose, centre: complex) -> tuple[np.ndarray, int, int]:
        """A patch of the scene that holds the grain, and the x and y of its top left corner."""
        size_px, along, across = pose
        level = self.levels[min(max(int(2 * math.log2(self.size_px / size_px)), 0), len(self.levels) - 1)]
        (full_width, full_height), (width, height) = size_of(self.levels[0]), size_of(level)
        right, down = (
            (along + across) * size_px / self.size_px,
            (along - across) * 1j * size_px / self.size_px,
        )
        turned = cv2.transform(self.hull, np.array([[right.real, down.real], [right.imag, down.imag]]))
        x, y, *extent = cv2.boundingRect(turned)
        margin = math.ceil(FADED * size_px * LARGEST_POSE) + 2
        x, y = x + int(centre.real) - margin, y + int(centre.imag) - margin
        right, down = right * full_width / width, down * full_height / height
        shift = centre - complex(x, y) - right * (width - 1) / 2 - down * (height - 1) / 2
        transform = np.array([[right.real, down.real, shift.real], [right.imag, down.imag, shift.imag]])
        # Skipping the pixels that fall outside the level is quicker than filling them one by one.
        patch = _nothing(extent[0] + 2 * margin, extent[1] + 2 * margin)
        cv2.warpAffine(level, transform, size_of(patch), patch, borderMode=cv2.BORDER_TRANSPARENT)
        return patch, x, y


@lru_cache(maxsize=4096)
def load_sprite(stored: StoredCut, largest_px: float) -> Sprite:
    return make_sprite(*stored.load(), largest_px)


def make_sprite(transmittance: np.ndarray, mask: np.ndarray, largest_px: float) -> Sprite:
    """`largest_px` is the largest size that it will be drawn at; finer detail is dropped to save memory."""
    size_px = math.sqrt(math.prod(cv2.boundingRect(mask)[2:]))
    scale = min(1, LARGEST_POSE * largest_px / size_px)
    size = scaled_size(size_of(mask), scale)
    size_px *= scale
    image = cv2.insertChannel(mask * np.uint8(255), cv2.cvtColor(transmittance, cv2.COLOR_RGB2RGBA), 3)
    levels = [centred(_faded(resample(image, size), size_px), size_px)]
    while min(levels[-1].shape[:2]) > 24 and len(levels) < 6:
        levels.append(resample(levels[0], scaled_size(size_of(levels[0]), 0.5 ** (len(levels) / 2))))
    return Sprite(levels, size_px, outline_radii(mask_of(levels[0])) / size_px)


def _faded(image: np.ndarray, size_px: float) -> np.ndarray:
    coverage = cv2.extractChannel(image, 3)
    outside = cv2.distanceTransform((coverage < 128).astype(np.uint8), cv2.DIST_L2, 5)
    weight = np.clip((FADED - outside / size_px) / (FADED - RIM), 0, 1)
    # The margin must also have faded where the crop ends, or a straight edge would show.
    y, x = (np.arange(side, dtype=np.float32) + 0.5 for side in coverage.shape)
    to_border = np.minimum(np.minimum(y, y[::-1])[:, None], np.minimum(x, x[::-1]))
    share = cv2.convertScaleAbs(weight * to_border / (to_border + outside), alpha=255)
    return cv2.insertChannel(coverage, blend(image, np.full_like(image, UNITY), share), 3)


def centred(image: np.ndarray, size_px: float) -> np.ndarray:
    """Cropped or padded so that the middle of the image is the grain's centre of area."""
    mask = mask_of(image)
    centre = np.round(Ellipse.of_mask(mask).centre).astype(int)
    x, y, width, height = cv2.boundingRect(mask)
    reach = np.maximum(centre - (x, y), (x + width, y + height) - centre) + math.ceil(FADED * size_px) + 1
    left, top = (reach - centre).tolist()
    frame = _nothing(*(2 * reach + 1).tolist())
    under, part = overlap(frame, image, left, top)
    under[:] = part
    return frame


def _nothing(width: int, height: int) -> np.ndarray:
    return np.full((height, width, 1), _NOTHING_PACKED).view(np.uint8)


def mask_of(stamp: np.ndarray) -> np.ndarray:
    return cv2.threshold(cv2.extractChannel(stamp, 3), 127, 1, cv2.THRESH_BINARY)[1]


def outline_radii(mask: np.ndarray) -> np.ndarray:
    """From the middle of the image, at each of BEARINGS."""
    x, y = np.vstack(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0])[:, 0].T
    offsets = x + 1j * y - complex(mask.shape[1] - 1, mask.shape[0] - 1) / 2
    radii = np.zeros(BEARINGS)
    np.maximum.at(radii, _bearings_of(offsets), np.abs(offsets) + 0.5)
    return radii if radii.all() else np.interp(_TURN, _TURN[radii > 0], radii[radii > 0], period=2 * np.pi)
