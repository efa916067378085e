"""Patches: touching grains cut out together, with their own boxes and all that is attached to them.

No outline is traced, so a patch cannot be wrong about a box, and it keeps tubes, glare and burst contents.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from pollensynth.boxes import box_centres, box_sizes, grow_boxes
from pollensynth.grains.illumination import Lighting
from pollensynth.grains.optics import contrast_of, faded, transmittance_of
from pollensynth.grains.quick import resample
from pollensynth.grains.shapes import box_mask, disc
from pollensynth.images import resize, scaled_size, size_of
from pollensynth.tiling import Window, window_around

SEARCH_GRAIN_PX, KEEP_GRAIN_PX = 20, 128  # the size of grains while patches are drawn up, and at most in them
REACH = 2.6  # from a grain's centre, in grain sizes: what is attached fades out here
WIDEST = 3.5  # between the centres of a patch's grains, in grain sizes
VISIBLE = 0.12  # a contrast, as a share of the grains' own
SURROUNDINGS = 1.4, 2.6  # a ring, in sizes of its box


@dataclass(frozen=True)
class PatchFacts:
    window: Window  # in the photo
    grains: tuple[int, ...]  # their places among the photo's boxes


class Foreground:
    """What shows on a photo's slide, in a reduced copy."""

    def __init__(self, pixels: np.ndarray, lighting: Lighting, boxes: np.ndarray, grain_px: float) -> None:
        self.pixels, self.lighting, self.grain_px = pixels, lighting, grain_px
        self.scale = min(1, SEARCH_GRAIN_PX / grain_px)
        self.size, self.boxes = scaled_size(size_of(pixels), self.scale), boxes * self.scale
        small, colour = resample(pixels, self.size), resize(lighting.colour, self.size)
        contrast = cv2.medianBlur(contrast_of(transmittance_of(small, colour, lighting.light)), 3)
        cores, self.lit = box_mask(self.size, grow_boxes(self.boxes, 0.7)) > 0, lighting.lit_mask(self.size)
        noise = np.quantile(contrast[self.lit], 0.25) if self.lit.any() else 0
        least = max(VISIBLE * np.median(contrast[cores]), 3 * noise)
        self.visible = ((contrast > least) & self.lit).astype(np.uint8)

    def surroundings(self, count: int) -> list[float]:
        """For each of the first boxes, the share of a ring around it that shows something unboxed."""
        bare = (box_mask(self.size, grow_boxes(self.boxes, SURROUNDINGS[0])) == 0) & self.lit
        windows = (window_around(box, self.size) for box in grow_boxes(self.boxes[:count], SURROUNDINGS[1]))
        rings = (self.visible[y0:y1, x0:x1][bare[y0:y1, x0:x1]] for x0, y0, x1, y1 in windows)
        return [round(float(ring.sum() / max(len(ring), 1)), 3) for ring in rings]

    def patches(self, wanted: np.ndarray) -> Iterator[tuple[PatchFacts, np.ndarray, np.ndarray]]:
        """Those that hold the `wanted` boxes, with transmittance and mask. Other grains stay behind."""
        grain_px, centres = self.grain_px * self.scale, box_centres(self.boxes)
        shown = self.visible | box_mask(self.size, self.boxes)
        _, parts = cv2.connectedComponents(cv2.dilate(shown, disc(0.2 * grain_px)))
        columns, rows = np.minimum(centres.astype(int), np.subtract(self.size, 1)).T
        part_of = parts[rows, columns]
        owners, distances = self._owners(parts, part_of, wanted)
        for part in np.unique(part_of[wanted]):
            for group in _compact_groups(wanted[part_of[wanted] == part], centres, WIDEST * grain_px):
                yield self._cut(group, owners, distances)

    def _owners(
        self, parts: np.ndarray, part_of: np.ndarray, wanted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's nearest box among those that it is joined to, and how far that is for its size."""
        owners, distances = np.full(parts.shape, -1), np.full(parts.shape, REACH, np.float32)
        for index, (box, size) in enumerate(zip(self.boxes, box_sizes(self.boxes), strict=True)):
            (cx, cy), sides = (box[:2] + box[2:]) / 2, np.maximum(box[2:] - box[:2], 1e-3)
            x0, y0, x1, y1 = window_around(box + np.array([-1, -1, 1, 1]) * REACH * size, self.size)
            x, y = np.arange(x0, x1) + 0.5 - cx, np.arange(y0, y1)[:, None] + 0.5 - cy
            own, where = np.hypot(x / sides[0], y / sides[1]), np.s_[y0:y1, x0:x1]
            if index in wanted:  # a grain keeps its own oval, even inside an ignored region
                own = np.where(own < 0.5, own - 0.5, own)
            nearer = (own < distances[where]) & (parts[where] == part_of[index])
            owners[where][nearer], distances[where][nearer] = index, own[nearer]
        return owners, distances

    def _cut(
        self, group: np.ndarray, owners: np.ndarray, distances: np.ndarray
    ) -> tuple[PatchFacts, np.ndarray, np.ndarray]:
        own = np.isin(owners, group) | (box_mask(self.size, grow_boxes(self.boxes[group], 0.5)) > 0)
        x, y, width, height = cv2.boundingRect(own.astype(np.uint8))
        where = np.s_[y : y + height, x : x + width]
        soft = cv2.blur(own[where].astype(np.float32), (3, 3), borderType=cv2.BORDER_CONSTANT)
        fade = np.clip((REACH - distances[where]) / 0.6, 0, 1)
        weight = np.maximum(np.clip(3 * soft - 2, 0, 1) * fade, distances[where] < 0) * own[where]
        corners = np.array([x, y, x + width, y + height]) * np.tile(
            np.divide(size_of(self.pixels), self.size), 2
        )
        x0, y0, x1, y1 = window = window_around(corners.round(), size_of(self.pixels))
        size = scaled_size((x1 - x0, y1 - y0), min(1, KEEP_GRAIN_PX / self.grain_px))
        illumination = resize(self.lighting.colour_at(size_of(self.pixels), window), size)
        transmittance = transmittance_of(
            resize(self.pixels[y0:y1, x0:x1], size), illumination, self.lighting.light
        )
        weight = cv2.resize(weight.astype(np.float32), size)
        facts = PatchFacts(window, tuple(group.tolist()))
        return facts, faded(transmittance, weight), (weight > 0.3).astype(np.uint8)


def _compact_groups(members: np.ndarray, centres: np.ndarray, widest: float) -> Iterator[np.ndarray]:
    """A long chain or a heap is halved until its parts fit into a scene."""
    spans = np.ptp(centres[members], axis=0)
    if spans.max() <= widest:
        yield members
        return
    along = centres[members, spans.argmax()]
    for half in members[along < along.mean()], members[along >= along.mean()]:
        yield from _compact_groups(half, centres, widest)
