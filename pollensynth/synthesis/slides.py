"""Drawn slides: the light, the mounting medium and its edges, the cover slip and the field stop."""

import math
from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

from pollensynth.synthesis.backgrounds import Background
from pollensynth.synthesis.canvas import Look
from pollensynth.synthesis.chance import (
    blur,
    clouds,
    log_uniform,
    noise,
    pick,
    sample_tile,
    stroke,
    tint,
    wander,
)

REAL_SHARE = 0.5  # of the varied scenes that have a real background: it stays, under a drawn medium
EDGE_SHARE, SCRATCH_SHARE, STOP_SHARE = 0.22, 0.15, 0.08
_COARSE = 24  # cells across a map that has no fine detail
_X, _Y = np.meshgrid(*[np.linspace(-0.5, 0.5, _COARSE, dtype=np.float32)] * 2)
_STEPS = np.arange(256, dtype=np.float32) - 128


def draw_slide(look: Look, side: int, real: Background | None, rng: np.random.Generator) -> Background:
    """A slide with nothing on it. `real` is a window of a photo, which it may be drawn over."""
    if real is None or rng.random() >= REAL_SHARE:
        real = Background.all_lit(_illumination(look, side, rng))
    pixels, clearance = real.pixels, real.clearance
    relief = _medium(look, side, rng)
    while rng.random() < EDGE_SHARE:
        relief = _with_edge(relief, side, rng)
    if rng.random() < SCRATCH_SHARE:
        relief += _scratches(side, rng)
    if look.lighting in ("bright-field", "reflected"):
        shade = cv2.convertScaleAbs(cv2.exp(-relief), alpha=128)
        pixels = cv2.multiply(pixels, cv2.cvtColor(shade, cv2.COLOR_GRAY2RGB), scale=1 / 128)
    else:  # what bends the light shines
        glow = cv2.convertScaleAbs(relief, alpha=log_uniform(30, 250, rng))
        pixels = cv2.add(
            pixels, cv2.merge([cv2.convertScaleAbs(glow, alpha=each) for each in tint(0.4, rng)])
        )
    return Background(pixels, clearance)


def field_stop(side: int, rng: np.random.Generator) -> np.ndarray | None:
    """In some scenes: the share of the light that passes a round stop, or the edge of a scan."""
    if rng.random() >= STOP_SHARE:
        return None
    inside = _distance(side, log_uniform(0.45, 4, rng) * side, rng.uniform(0.1, 0.5) * side, rng)
    return np.clip(inside / log_uniform(1, 25, rng) + 0.5, rng.uniform(0, 0.08), 1)


def _illumination(look: Look, side: int, rng: np.random.Generator) -> np.ndarray:
    if look.lighting == "bright-field":
        spread = pick({0.02: 4.5, 0.08: 4, 0.1 if look.true_colour else 0.3: 1.8}, rng)
        colour = tint(spread, rng)
        if rng.random() < 0.3:  # a tungsten lamp, or a medium that has yellowed
            colour = np.sort(colour)[::-1]
        colour = colour * (rng.uniform(0.68, 0.97) if rng.random() < 0.82 else rng.uniform(0.35, 0.65))
    elif look.lighting == "reflected":
        colour = tint(0.35, rng) * rng.uniform(0.15, 0.7)
        if rng.random() < 0.4:  # agar and glass look blue
            colour = np.sort(colour)
    else:
        colour = tint(0.6, rng) * log_uniform(0.01, 0.2, rng) * (rng.random() < 0.7)
    x, y = rng.uniform(-0.7, 0.7, 2).tolist()
    falloff = rng.random() ** 3 * 0.7 * ((_X - x) ** 2 + (_Y - y) ** 2)
    uneven = log_uniform(0.004, 0.07 if look.lighting == "bright-field" else 0.25, rng)
    level = uneven * clouds(int(rng.integers(2, 9)), _COARSE, rng) - falloff
    hues = np.dstack([clouds(3, _COARSE, rng) for _ in range(3)]) * uneven * rng.uniform(0, 0.5)
    coarse = (np.exp(level[..., None] + hues) * colour * 255).astype(np.float32)
    fine = cv2.convertScaleAbs(cv2.resize(coarse, (4 * _COARSE,) * 2, interpolation=cv2.INTER_CUBIC))
    return cv2.resize(fine, (side, side))


def _grainy(side: int, rng: np.random.Generator) -> np.ndarray:
    size = log_uniform(1.5, 12, rng)
    return noise(side, size * rng.uniform(1, 1.5), size, rng)


def _streaked(side: int, rng: np.random.Generator) -> np.ndarray:
    return noise(side, log_uniform(25, 500, rng), log_uniform(1.5, 14, rng), rng)


def _wrinkled(side: int, rng: np.random.Generator) -> np.ndarray:
    """The winding lines and closed cells of a dried gel or of an adhesive tape."""
    size = log_uniform(8, 60, rng)
    field = noise(side, size * log_uniform(1, 4, rng), size, rng) - rng.uniform(0, 1.3)
    lines = cv2.exp(field * field * -((size * rng.uniform(0.05, 0.3)) ** 2))
    return 3 * (lines - rng.uniform(0.4, 1) * blur(lines, 2.5))


def _pebbled(side: int, rng: np.random.Generator) -> np.ndarray:
    """Flat islands, lit from one side."""
    size = log_uniform(4, 24, rng)
    islands = np.clip(noise(side, size, size, rng) * 3 - rng.uniform(0, 4), 0, 1)
    x, y = rng.normal(0, 1, 2).tolist()
    return 1.5 * cv2.filter2D(islands, -1, np.array([[0, y - 1, 0], [x - 1, 4, -x - 1], [0, -y - 1, 0]]))


@cache
def _spray_tile(number: int) -> np.ndarray:
    """Thousands of specks, or of droplets with a dark rim."""
    rng = np.random.default_rng(number)
    tile, largest = np.full((512, 512), 64, np.uint8), rng.uniform(2, 7)
    for x, y in rng.integers(512 * 16, size=(int(log_uniform(150, 5000, rng)), 2)).tolist():
        radius = 16 * (0.5 + largest * rng.random() ** 3 / (1 + number % 2))
        cv2.circle(tile, (x, y), int(radius), (int(rng.integers(90, 255)),), -1, cv2.LINE_AA, 4)
        if number % 2 == 0 and radius > 28:
            cv2.circle(tile, (x, y), int(radius - 22), (int(rng.integers(30, 70)),), -1, cv2.LINE_AA, 4)
    return blur((tile.astype(np.float32) - 64) / 24, 0.6)


def _sprayed(side: int, rng: np.random.Generator) -> np.ndarray:
    factor = log_uniform(0.7, 1.8, rng)
    return sample_tile(_spray_tile(int(rng.integers(24))), side, factor, factor * rng.uniform(0.8, 1), rng)


_TEXTURES: dict[Callable[[int, np.random.Generator], np.ndarray], float] = {
    _grainy: 3,
    _streaked: 2,
    _wrinkled: 1.2,
    _pebbled: 1.5,
    _sprayed: 3,
}


def _medium(look: Look, side: int, rng: np.random.Generator) -> np.ndarray:
    """Its optical density, which is negative where it gathers the light."""
    relief: np.ndarray = np.zeros((side, side), np.float32)
    for _ in range(pick({0: 2.5, 1: 5, 2: 2.5}, rng)):
        texture = pick(_TEXTURES, rng)(side, rng)
        if rng.random() < 0.4:  # in patches
            patches = np.clip(clouds(int(rng.integers(3, 8)), _COARSE, rng) + 0.4, 0, 1.3)
            texture *= cv2.resize(patches, (side, side))
        relief = cv2.scaleAdd(texture, log_uniform(0.012, 0.16, rng), relief)
    return relief


def _distance(side: int, radius: float, depth: float, rng: np.random.Generator) -> np.ndarray:
    """From each pixel to a circle, positive inside it. The frame's centre is `depth` inside."""
    turn = rng.uniform(0, math.tau)
    x, y = (radius - depth) * math.cos(turn), (radius - depth) * math.sin(turn)
    steps = np.linspace(-side / 2, side / 2, side // 4, dtype=np.float32)
    return cv2.resize(radius - np.hypot(steps - x, steps[:, None] - y), (side, side))


def _with_edge(relief: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    """The straight, chipped rim of a cover slip, or the winding edge of the medium or of a large bubble."""
    if rng.random() < 0.35:
        field = _distance(side, 100.0 * side, rng.uniform(-0.45, 0.45) * side, rng)
        width, darkness = log_uniform(2, 30, rng), log_uniform(0.5, 3, rng)
        size = log_uniform(3, 16, rng)
        field += noise(side, size, size, rng) * rng.uniform(0, 0.25) * size
    else:
        radius = log_uniform(0.2, 2, rng) * side
        field = _distance(side, radius, rng.uniform(-0.4, 0.2) * side, rng)
        width, darkness = log_uniform(1, 10, rng), log_uniform(0.15, 2.5, rng)
        field += clouds(int(rng.integers(3, 10)), side, rng) * rng.uniform(0, 35) * (rng.random() < 0.75)
    across = _STEPS / 24  # in widths of the line
    line = np.exp(-(np.abs(across) ** rng.uniform(1.5, 6)))
    fringes = np.exp(-np.abs(across) / 1.5) * np.sin(across * rng.uniform(2, 6)) * rng.uniform(0, 0.3)
    beyond = np.clip(0.5 - across, 0, 1)
    profile = darkness * line + fringes + rng.normal(0.05, 0.15) * beyond
    places = cv2.convertScaleAbs(np.maximum(field, -5.3 * width), alpha=24 / width, beta=128)
    texture = pick(_TEXTURES, rng)(side, rng) * log_uniform(0.02, 0.2, rng)
    return relief + cv2.LUT(places, profile.astype(np.float32)) + texture * cv2.LUT(places, beyond)


def _scratches(side: int, rng: np.random.Generator) -> np.ndarray:
    lines = np.zeros((side, side), np.uint8)
    heading, spread = rng.uniform(0, math.tau), log_uniform(0.03, 2, rng)
    for _ in range(int(log_uniform(1, 16, rng))):
        points = wander(rng.uniform(0.2, 1.5) * side, rng.normal(heading, spread), 0.15, rng)
        start = complex(*rng.uniform(0, side, 2)) - points[16]
        stroke(lines, points + start, log_uniform(1, 4, rng), int(rng.integers(60, 256)))
    groove = blur(lines.astype(np.float32), log_uniform(0.5, 2, rng)) * log_uniform(0.08, 0.8, rng) / 255
    return (groove - 0.6 * np.roll(groove, (2, 2), (0, 1))) * (1 + 0.5 * noise(side, 6, 6, rng))
