"""A made-up pollen grain as pixels, before any light: its wall, creases, ornament and contents."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from pollensynth.synthesis.chance import blur
from pollensynth.synthesis.drawn_forms import ANGLES, RAYS, TURN, Morphology, Sketch, bell, ray

_SUBPIXEL_BITS = 4
_SWATCH_PX, _ELEMENT_PX = 192, 8


class Anatomy(NamedTuple):
    """One grain as float32 planes of a square patch. Only `cover` knows where the grain ends."""

    cover: np.ndarray
    radial: np.ndarray  # 0 at the centre and 1 on the outline, spines aside
    thickness: np.ndarray  # of what takes up stain; about 1
    wall: np.ndarray  # the wall in optical section
    creases: np.ndarray  # folds, sutures and the margins of apertures
    texture: np.ndarray  # ornament and granules, about 0 on average
    cytoplasm: np.ndarray


@cache
def _swatch(ornament: str) -> np.ndarray:
    """A sheet of ornament with mean 0 and deviation 1, from which each grain takes its own piece."""
    rng = np.random.default_rng(0)
    sheet = rng.standard_normal((_SWATCH_PX, _SWATCH_PX), dtype=np.float32)
    if ornament in ("netted", "warty"):
        rows, columns = np.mgrid[0:_SWATCH_PX:_ELEMENT_PX, 0:_SWATCH_PX:_ELEMENT_PX]
        lattice = np.stack([rows, columns + rows // 2]) + rng.integers(-2, 3, (2, *rows.shape))
        centres = lattice.reshape(2, -1).T % _SWATCH_PX
        seeds = np.ones(sheet.shape, np.uint8)
        seeds[tuple(centres.T)] = 0
        distance, cells = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 5)
        muri = (cells != np.roll(cells, 1, 0)) | (cells != np.roll(cells, 1, 1))
        sheet = blur(muri.astype(np.float32), 0.8) if ornament == "netted" else bell(distance, 2.3)
    elif ornament == "striate":
        sheet = np.sin(np.arange(_SWATCH_PX, dtype=np.float32)[:, None] * 0.8 + 25 * blur(sheet, 7))
    else:
        sheet = blur(sheet, 1.6) - 0.7 * blur(sheet, 4)
    return ((sheet - sheet.mean()) / sheet.std()).astype(np.float32)


def mottle(side: int, element_px: float, rng: np.random.Generator) -> np.ndarray:
    """Smooth noise of deviation 1, whose blots are about `element_px` apart."""
    step, angle = _ELEMENT_PX / max(element_px, 2.5), rng.uniform(0, TURN)
    cos, sin = step * np.cos(angle), step * np.sin(angle)
    warp = np.array([[cos, -sin, rng.uniform(0, _SWATCH_PX)], [sin, cos, rng.uniform(0, _SWATCH_PX)]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(_swatch("granular"), warp, (side, side), flags=flags, borderMode=cv2.BORDER_REFLECT)


def stroke(plane: np.ndarray, points: np.ndarray, strength: float, width_px: float | None) -> None:
    """Draw a smooth line on a uint8 plane, or fill it if it has no width."""
    fixed = [(points * (1 << _SUBPIXEL_BITS)).astype(np.int32)]
    if width_px is None:
        cv2.fillPoly(plane, fixed, 255 * strength, cv2.LINE_AA, _SUBPIXEL_BITS)
    else:
        level = 255 * strength * min(1.0, 0.3 + width_px / 1.4)
        cv2.polylines(plane, fixed, False, level, max(1, int(width_px)), cv2.LINE_AA, _SUBPIXEL_BITS)


def draw_anatomy(
    traits: Morphology, size_px: float, shrivelling: float, margin_px: float, rng: np.random.Generator
) -> Anatomy:
    """One individual, turned at random, with `margin_px` of room around its box."""
    sketch = Sketch(traits, rng)
    getattr(sketch, traits.form)()
    if shrivelling:
        sketch.shrivel(shrivelling * (0.5 if traits.form in ("winged", "triangular", "boat") else 1))
    if rng.random() < traits.broken_share:
        sketch.split()
    orders = np.array([2, 3, 4, 5, 7, 10, 13])
    wobble = rng.normal(0, (0.04 * rng.random() + 0.06 * shrivelling) / orders)
    body = sketch.outline * (1 + wobble @ np.cos(np.outer(orders, ANGLES) + rng.uniform(0, TURN, (7, 1))))
    tips = body + sketch.spine_heights() if traits.spine_length else body

    cos, sin = ray(rng.uniform(0, TURN))
    to_pixels = np.array([[cos, sin], [-sin, cos]]) * [[sketch.elongation], [1]]
    edge = (RAYS * tips[:, None]) @ to_pixels
    low, high = edge.min(axis=0), edge.max(axis=0)
    scale = size_px / np.sqrt(np.prod(high - low))
    to_pixels *= scale
    side = int(scale * (high - low).max() + 2 * margin_px) + 1
    origin = (side - 1 - scale * (low + high)) / 2

    to_grain = np.linalg.inv(to_pixels).astype(np.float32)
    columns, rows = (np.arange(side) - origin[:, None]).astype(np.float32)
    x, y = (columns * to_grain[0, axis] + rows[:, None] * to_grain[1, axis] for axis in (0, 1))
    distance, degrees = cv2.cartToPolar(x, y, angleInDegrees=True)
    direction = degrees.astype(np.intp)
    radial = distance / body.astype(np.float32).take(direction, mode="wrap")

    def painted(shapes: list[tuple[np.ndarray, float]], width_px: float | None = None) -> np.ndarray:
        plane = np.zeros((side, side), np.uint8)
        for points, strength in shapes:
            stroke(plane, points @ to_pixels + origin, strength, width_px)
        return plane * np.float32(1 / 255)

    radius_px = float(size_px) / 2
    # Tabulated by direction, the outline would be jagged along steep flanks, such as those of spines.
    fine = np.zeros((3 * side, 3 * side), np.uint8)
    cv2.fillPoly(fine, [(((edge * scale + origin) * 3 + 1) * 16).astype(np.int32)], 255, shift=4)
    cover = cv2.resize(fine, (side, side), interpolation=cv2.INTER_AREA) * np.float32(1 / 255)

    # No real wall or fold is as even as a drawn line.
    ripple, roughness = mottle(side, radius_px * rng.uniform(0.35, 0.8), rng), rng.uniform(0.2, 1)
    depth = (1 - radial) * (1 + 0.22 * roughness * ripple)
    width = max(traits.wall_thickness * rng.uniform(0.8, 1.2), 1.3 / radius_px)
    wall = bell(np.maximum(depth - 0.3 * width, 0), 0.6 * width)
    if traits.inner_wall:
        wall += traits.inner_wall * bell(depth - 1.4 * width - 1 / radius_px, 0.35 * width + 0.3 / radius_px)
    uneven = 1 + rng.uniform(0, 0.4) * np.cos(rng.integers(1, 4) * ANGLES + rng.uniform(0, TURN))
    wall *= np.maximum(sketch.wall * uneven, 0).astype(np.float32).take(direction, mode="wrap")

    thick, thin = painted(sketch.thick), painted(sketch.thin)
    thickness = blur(1 + 0.7 * thick - 0.65 * thin, radius_px * rng.uniform(0.02, 0.07))
    thickness *= 1 + rng.uniform(0.02, 0.13) * mottle(side, radius_px * rng.uniform(0.7, 1.6), rng)
    creases = blur(painted(sketch.lines, radius_px * (0.03 + 0.45 * traits.wall_thickness)), size_px / 100)

    creases += 0.5 * shrivelling * roughness * blur(thick, size_px / 60)
    creases *= np.maximum(1 + 0.4 * roughness * ripple, 0)
    wall *= np.clip((1.12 - radial) * 8, 0.35, 1)  # spines are paler than the wall that bears them

    shrunken = (traits.cytoplasm_radius or 0.95) * rng.uniform(0.9, 1.05)
    cytoplasm = np.clip((shrunken - radial + 0.3 * (thickness - 1)) * 14 + 0.5, 0, 1)
    texture = traits.granularity * cytoplasm * mottle(side, traits.granule_size * radius_px, rng)
    texture += (0.25 * roughness + 0.4 * shrivelling) * ripple * np.minimum(radial, 1)
    if traits.form == "winged":
        texture += 0.7 * thick * mottle(side, 0.12 * radius_px, rng)
    if traits.relief:
        element_px = traits.element_size * radius_px
        # The ornament lies on a sphere, so it crowds towards the outline. Too fine a one is not resolved.
        step = (1 + 0.35 * np.minimum(radial, 1) ** 4) * (_ELEMENT_PX * radius_px / max(element_px, 3))
        left, top = rng.uniform(0, _SWATCH_PX, 2).tolist()
        swatch = _swatch(traits.ornament)
        ornament = cv2.remap(swatch, x * step + left, y * step + top, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP)
        texture += traits.relief * min(1.0, element_px / 3) * ornament * (1 - thin)
    return Anatomy(cover, radial, thickness, wall, creases, texture, cytoplasm)
