"""Cut-outs made ready to paste: faded into the slide, and turned to any angle and size."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from pollensynth.grains.outline import Ellipse
from pollensynth.grains.store import UNITY, StoredCut
from pollensynth.images import resize, scaled_size, size_of

# Outside the outline, as shares of the grain's size: the diffraction rim is kept, then fades out.
RIM, FADED = 0.025, 0.09
BEARINGS = 48
_NOTHING = (UNITY, UNITY, UNITY, 0)
_TURN = np.linspace(0, 2 * np.pi, BEARINGS, endpoint=False)
_UNIT_CIRCLE = np.array([np.cos(_TURN), np.sin(_TURN)])


@dataclass(frozen=True)
class Pose:
    size_px: float
    turn: np.ndarray  # a 2×2 map that keeps areas: a rotation, perhaps a mirror, and a slight stretch


@dataclass(frozen=True)
class Sprite:
    """Effect and mask are one four-channel image, so that they cannot come apart when it turns."""

    levels: list[np.ndarray]  # each half the area of the one before
    size_px: float  # of the grain in the first level
    radii: np.ndarray  # from the centre to the outline at each of BEARINGS, in grain sizes

    def radii_at(self, pose: Pose) -> np.ndarray:
        x, y = pose.turn @ (self.radii * _UNIT_CIRCLE) * pose.size_px
        return np.interp(_TURN, np.arctan2(y, x), np.hypot(x, y), period=2 * np.pi)

    def draw(self, pose: Pose, centre: np.ndarray) -> tuple[np.ndarray, int, int]:
        """A patch of the scene that holds the grain, and the x and y of its top left corner."""
        halvings = int(np.clip(2 * math.log2(self.size_px / pose.size_px), 0, len(self.levels) - 1))
        level = self.levels[halvings]
        zoom = pose.size_px / self.size_px * np.divide(size_of(self.levels[0]), size_of(level))
        linear = pose.turn * zoom
        reach = math.ceil((self.radii.max() + FADED) * pose.size_px * np.linalg.norm(pose.turn, 2)) + 3
        corner = centre.astype(int) - reach
        shift = centre - corner - linear @ ((np.array(size_of(level)) - 1) / 2)
        transform = np.column_stack([linear, shift])
        patch = cv2.warpAffine(level, transform, (2 * reach + 1, 2 * reach + 1), borderValue=_NOTHING)
        return patch, int(corner[0]), int(corner[1])


@lru_cache(maxsize=2048)
def load_sprite(stored: StoredCut, largest_px: float) -> Sprite:
    return make_sprite(*stored.load(), largest_px)


def make_sprite(effect: np.ndarray, mask: np.ndarray, largest_px: float) -> Sprite:
    """`largest_px` is the largest size that it will be drawn at; finer detail is dropped to save memory."""
    size_px = math.sqrt(math.prod(cv2.boundingRect(mask)[2:]))
    scale = min(1, 1.3 * largest_px / size_px)
    size = scaled_size(size_of(mask), scale)
    size_px *= scale
    image = centred(_faded(resize(effect, size), resize(mask * np.uint8(255), size), size_px), size_px)
    levels = [image]
    while min(levels[-1].shape[:2]) > 24 and len(levels) < 6:
        levels.append(resize(image, scaled_size(size_of(image), 0.5 ** (len(levels) / 2))))
    return Sprite(levels, size_px, outline_radii(image[..., 3]) / size_px)


def _faded(effect: np.ndarray, coverage: np.ndarray, size_px: float) -> np.ndarray:
    outside = cv2.distanceTransform((coverage < 128).astype(np.uint8), cv2.DIST_L2, 5)
    weight = np.clip((FADED - outside / size_px) / (FADED - RIM), 0, 1)
    # The margin must also have faded where the crop ends, or a straight edge would show.
    y, x = (np.minimum(np.arange(side), np.arange(side)[::-1]) + 0.5 for side in coverage.shape)
    to_border = np.minimum(y[:, None], x).astype(np.float32)
    weight *= to_border / (to_border + outside)
    faded = UNITY + (effect.astype(np.float32) - UNITY) * weight[..., None]
    return np.dstack([cv2.convertScaleAbs(faded), coverage])


def centred(image: np.ndarray, size_px: float) -> np.ndarray:
    """Cropped or padded so that the middle of the image is the grain's centre of area."""
    mask = (image[..., 3] > 127).astype(np.uint8)
    centre = np.round(Ellipse.of_mask(mask).centre).astype(int)
    x, y, width, height = cv2.boundingRect(mask)
    reach = np.maximum(centre - (x, y), (x + width, y + height) - centre) + math.ceil(FADED * size_px) + 1
    shift = np.column_stack([np.eye(2), reach - centre])
    return cv2.warpAffine(
        image, shift, (2 * reach + 1).tolist(), flags=cv2.INTER_NEAREST, borderValue=_NOTHING
    )


def outline_radii(coverage: np.ndarray) -> np.ndarray:
    contours = cv2.findContours((coverage > 127).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[
        0
    ]
    x, y = (np.vstack(contours)[:, 0] - (np.array(size_of(coverage)) - 1) / 2).T
    bearings = np.round(np.arctan2(y, x) / _TURN[1]).astype(int) % BEARINGS
    radii = np.zeros(BEARINGS)
    np.maximum.at(radii, bearings, np.hypot(x, y) + 0.5)
    return np.interp(_TURN, _TURN[radii > 0], radii[radii > 0], period=2 * np.pi)
