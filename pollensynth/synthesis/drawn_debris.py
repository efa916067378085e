"""Drawn shards, clumps, fibres and bubbles.

Reference slides are clean, so the debris found on them is mostly smudges. Survey slides are not.
"""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

from pollensynth.grains.optics import UNITY
from pollensynth.synthesis.chance import clouds
from pollensynth.synthesis.sprites import Sprite, make_sprite
from pollensynth.taxonomy import BUBBLE, IMPURITY

PIECES = 600
SIDE = 128
_X, _Y = np.meshgrid(*[np.linspace(-1, 1, SIDE, dtype=np.float32)] * 2)
_RADIUS = np.hypot(_X, _Y)

Shape = tuple[np.ndarray, np.ndarray]  # a mask, and the optical density in units of the piece's own


def _grainy(mask: np.ndarray, rng: np.random.Generator) -> Shape:
    """A body with a dark edge, and the bright line that refraction puts outside it."""
    body = mask.astype(np.float32)
    edge = body - cv2.GaussianBlur(body, (0, 0), rng.uniform(1.5, 4))
    roughness = sum(rng.uniform(0, 0.5) * clouds(cells, SIDE, rng) for cells in (6, 14, 32))
    return mask, body * np.exp(roughness) + rng.uniform(0, 2) * np.where(edge > 0, edge, 0.3 * edge)


def _shard(rng: np.random.Generator) -> Shape:
    corners = rng.integers(4, 12)
    angles = (np.arange(corners) + rng.random(corners)) * 2 * np.pi / corners
    points = rng.uniform(0.25, 0.8, corners) * [np.cos(angles), np.sin(angles) * rng.uniform(0.3, 1)]
    outline = ((points.T + 1) * SIDE / 2).astype(np.int32)
    return _grainy(cv2.fillPoly(np.zeros((SIDE, SIDE), np.uint8), [outline], (1,)), rng)


def _clump(rng: np.random.Generator) -> Shape:
    """From one ragged lump to a swarm of specks."""
    field = 0.6 * clouds(7, SIDE, rng) + rng.uniform(0.3, 1) * clouds(int(rng.integers(12, 36)), SIDE, rng)
    field -= rng.uniform(3, 7) * _RADIUS**2 + 9 * (_RADIUS > 0.85)
    return _grainy((field > np.quantile(field, rng.uniform(0.68, 0.93))).astype(np.uint8), rng)


def _fibre(rng: np.random.Generator) -> Shape:
    middle = sum(rng.uniform(-0.25, 0.25) * np.sin(waves * _X + rng.uniform(0, 7)) for waves in (1.5, 4))
    mask = (np.abs(_Y - middle) < rng.uniform(0.02, 0.09)) & (np.abs(_X) < 0.88)
    return _grainy(mask.astype(np.uint8), rng)


def _bubble(rng: np.random.Generator) -> Shape:
    """Air reflects the light away towards its rim, and has no texture."""
    clear = rng.uniform(0.2, 0.7)
    mask = _RADIUS < 0.8
    return mask.astype(np.uint8), mask * np.clip((_RADIUS - clear) / (0.8 - clear) * 1.5, 0, 1) ** 2


# Each kind's share of the pieces, its range of density, and its largest size in grain sizes.
KINDS: dict[Callable[[np.random.Generator], Shape], tuple[float, tuple[float, float], float]] = {
    _shard: (0.35, (0.1, 2.5), 1.5),
    _clump: (0.45, (0.2, 2), 2.2),
    _fibre: (0.1, (0.15, 1.5), 2.5),
    _bubble: (0.1, (1.5, 3), 2.5),
}


@cache
def drawn_piece(number: int) -> tuple[Sprite, float, str]:
    """One of PIECES, the same in every process, its largest size in grain sizes, and its kind."""
    rng = np.random.default_rng(number)
    draw = list(KINDS)[rng.choice(len(KINDS), p=[share for share, _, _ in KINDS.values()])]
    _, densities, largest = KINDS[draw]
    mask, density = draw(rng)
    tint = rng.lognormal(0, 0.02 if draw is _bubble else 0.4, 3)
    # Most dirt is grey to brown, which is to absorb blue the most. Some has taken up the stain.
    absorbs = (np.sort(tint) if rng.random() < 0.75 else tint) * np.exp(rng.uniform(*np.log(densities)))
    light = cv2.exp(np.minimum(cv2.transform(density.astype(np.float32), -absorbs[:, None]), 0.15))
    transmittance = cv2.convertScaleAbs(cv2.GaussianBlur(light, (0, 0), rng.uniform(0.6, 2)), alpha=UNITY)
    return make_sprite(transmittance, mask, SIDE), largest, BUBBLE if draw is _bubble else IMPURITY
