"""Pollen grains and spores of made-up taxa, stained and lit, from nothing but random numbers."""

from typing import NamedTuple

import cv2
import numpy as np

from pollensynth.synthesis.chance import blur, sometimes
from pollensynth.synthesis.drawn_anatomy import draw_anatomy
from pollensynth.synthesis.drawn_optics import illuminate
from pollensynth.synthesis.drawn_taxa import DrawnTaxon, sterile

_LEAST_DRAWN_PX = 30  # smaller grains are drawn at twice their size, since their walls are under a pixel


class DrawnObject(NamedTuple):
    """A patch that is composited as `scene = scene * transmittance + light`."""

    transmittance: np.ndarray  # float32 (h, w, 3); 1 outside the object, may exceed 1 in halos
    light: np.ndarray | None  # float32 (h, w, 3), where 1 is white; 0 at the patch's border
    mask: np.ndarray  # uint8 (h, w), 1 on the object itself; its bounding box is the label


def draw_grain(taxon: DrawnTaxon, size_px: float, rng: np.random.Generator) -> DrawnObject:
    """A fresh individual, turned at random. `size_px` is about the geometric mean of its box's sides."""
    if rng.random() < taxon.sterile_share:
        taxon, size_px = sterile(taxon, rng), size_px * rng.uniform(0.85, 1)
    zoom = 2 if size_px < _LEAST_DRAWN_PX else 1
    drawn_px = float(size_px) * zoom
    defocus = drawn_px * sometimes(taxon.defocused_share, 0.012, 0.045, rng)
    room = 0.6 if taxon.meniscus_share or taxon.germinated_share else 0.15
    shrivelling = sometimes(taxon.shrivelled_share, 0.2, 1, rng)
    grain = draw_anatomy(taxon.morphology, drawn_px, shrivelling, room * drawn_px + 2 * defocus + 3, rng)
    transmittance, light = illuminate(taxon, grain, drawn_px, rng)

    side = len(grain.cover) // zoom
    steps = np.arange(side, dtype=np.float32)
    fade = np.minimum(np.minimum(steps, steps[::-1]) / (0.06 * side), 1)
    window = cv2.merge([np.outer(fade, fade)] * 3)
    ringing = rng.uniform(0, 1) * (taxon.lighting == "bright-field")

    def shrunk(patch: np.ndarray) -> np.ndarray:
        return cv2.resize(patch, (side, side), interpolation=cv2.INTER_AREA) if zoom > 1 else patch

    def imaged(patch: np.ndarray) -> np.ndarray:
        patch = shrunk(patch)
        if defocus:
            patch = blur(patch, defocus / zoom)
            patch += ringing * (patch - blur(patch, 1.5 * defocus / zoom))  # a diffraction halo
        return patch * window

    return DrawnObject(
        np.maximum(1 + imaged(transmittance - 1), 0),
        None if light is None else np.maximum(imaged(light), 0),
        (shrunk(grain.cover) > 0.4).astype(np.uint8),
    )
