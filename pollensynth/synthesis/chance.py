"""Random sizes, colours, textures and curves, which slides and their dirt are drawn from."""

import math
from collections.abc import Mapping
from functools import cache

import cv2
import numpy as np

from pollensynth.grains.quick import resample

_TILE = 256


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return low * (high / low) ** rng.random()


def sometimes(chance: float, low: float, high: float, rng: np.random.Generator) -> float:
    """The strength of a trait that is absent, and so 0, but for the given chance."""
    return rng.uniform(low, high) if rng.random() < chance else 0.0


def pick[T](weights: Mapping[T, float], rng: np.random.Generator) -> T:
    left = rng.random() * sum(weights.values())
    for key, weight in weights.items():
        if (left := left - weight) < 0:
            return key
    return next(iter(weights))


def tint(spread: float, rng: np.random.Generator) -> np.ndarray:
    """Of any hue, with its strongest channel at 1."""
    colour = rng.lognormal(0, spread, 3)
    return colour / colour.max()


def clouds(cells: int, side: int, rng: np.random.Generator) -> np.ndarray:
    """A smooth square of about unit spread, with so many bumps across."""
    coarse = rng.standard_normal((cells, cells), np.float32)
    return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)


@cache
def _noise_tile() -> np.ndarray:
    return clouds(_TILE, 4 * _TILE, np.random.default_rng(0))


def noise(side: int, length_px: float, width_px: float, rng: np.random.Generator) -> np.ndarray:
    """A square of about unit spread, whose bumps have this length and width, and any one direction."""
    return sample_tile(_noise_tile(), side, length_px / 4, width_px / 4, rng)


def turning_side(side: int, enlargement: float) -> int:
    """Turning costs far more than enlarging, so it is done at the least size that keeps the detail."""
    return side if enlargement < 1.5 else math.ceil(1.2 * side / enlargement)


def sample_tile(
    tile: np.ndarray, side: int, along: float, across: float, rng: np.random.Generator
) -> np.ndarray:
    """A square from anywhere in a tile that is enlarged by these two factors, and turned."""
    coarse = turning_side(side, min(along, across))
    along, across = along * coarse / side, across * coarse / side
    turn = rng.uniform(0, math.tau)
    cos, sin = math.cos(turn), math.sin(turn)
    axes = np.array([[cos / along, sin / along], [-sin / across, cos / across]])
    shift = rng.uniform(0.3, 0.7, 2) * len(tile) - axes.sum(axis=1) * coarse / 2
    # OpenCV's own wrapping is five times slower than repeating the tile first.
    before = np.ceil(np.maximum(1 - shift - np.minimum(axes, 0).sum(axis=1) * coarse, 0))
    after = np.ceil(np.maximum(2 + shift + np.maximum(axes, 0).sum(axis=1) * coarse - len(tile), 0))
    (left, top), (right, bottom) = np.array([before, after], int).tolist()
    if left or top or right or bottom:
        tile = cv2.copyMakeBorder(tile, top, bottom, left, right, cv2.BORDER_WRAP)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    turned = cv2.warpAffine(tile, np.column_stack([axes, shift + before]), (coarse, coarse), None, flags)
    return resample(turned, (side, side))


def wander(length: float, heading: float, bend: float, rng: np.random.Generator) -> np.ndarray:
    """The points, as x + iy from 0, of a smooth curve that turns by about `bend` radians."""
    turns = np.interp(np.linspace(0, 5, 32), range(6), rng.normal(0, bend / 12, 6))
    return np.cumsum(np.exp(1j * (heading + turns.cumsum()))) * length / 32


def stroke(image: np.ndarray, points: np.ndarray, width: float, value: int = 255) -> None:
    """Draw a smooth line through points x + iy, on bytes."""
    fixed = (np.column_stack([points.real, points.imag]) * 16).astype(np.int32)
    cv2.polylines(image, [fixed], False, (value,), max(round(width), 1), cv2.LINE_AA, 4)


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """On bytes, this is twice as fast as GaussianBlur."""
    kernel = cv2.getGaussianKernel(2 * math.ceil(2.5 * sigma) + 1, sigma, cv2.CV_32F)
    return cv2.sepFilter2D(image, -1, kernel, kernel)
