"""Cutting one grain out of a crop, or out of a box in a photo."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pollensynth.boxes import box_centres, crop_boxes, grow_boxes, intersections
from pollensynth.grains.illumination import Lighting, fit_illumination, surround_colour
from pollensynth.grains.optics import DARK_FIELD_LEVEL, contrast_of, disc, effect_of
from pollensynth.grains.outline import (
    Ellipse,
    Outline,
    add_spines,
    grain_evidence,
    guess_ellipse,
    trace_outline,
)
from pollensynth.grains.quality import Quality, judge
from pollensynth.images import resize, scaled_size, size_of

TRACE_PX = 112  # outlines are traced on a copy whose longer side is this
KEEP_PX = 320  # the most pixels that a cut-out keeps on its longer side
CROP_RIM_PX = 2  # image editors leave a line of white or transparent pixels around a selection


@dataclass(frozen=True)
class Cut:
    """A grain's effect on the light (see optics.py), with its outline."""

    effect: np.ndarray  # float32 (height, width, 3)
    mask: np.ndarray  # uint8 (height, width), 1 inside
    dark_field: bool
    extent: tuple[float, float]  # width and height of the outline, in pixels of the source
    quality: Quality


def cut_crop(pixels: np.ndarray, known_mask: np.ndarray | None = None) -> Cut:
    """Cut the grain out of a single-grain crop."""
    if known_mask is None and min(pixels.shape[:2]) > 10 * CROP_RIM_PX:
        pixels = pixels[CROP_RIM_PX:-CROP_RIM_PX, CROP_RIM_PX:-CROP_RIM_PX]
    kept = _fit(pixels, min(KEEP_PX, max(pixels.shape[:2])))
    small = _fit(kept, TRACE_PX)
    colour = surround_colour(small)
    dark_field = bool(colour.max() < DARK_FIELD_LEVEL and small.mean() > colour.mean())
    if known_mask is not None:
        outline = Outline(_resize_mask(known_mask, size_of(small)), 1.0)
        illumination = np.broadcast_to(np.float32(0 if dark_field else colour), small.shape).copy()
    else:
        outline, illumination = _outline_crop(small, colour, dark_field)
    effect = effect_of(kept, resize(illumination, size_of(kept)), dark_field)
    return _finish(effect, outline, dark_field, pixels.shape[1], hidden_share=0)


def _outline_crop(small: np.ndarray, colour: np.ndarray, dark_field: bool) -> tuple[Outline, np.ndarray]:
    """The outline and the illumination, each of which improves the estimate of the other."""
    evidence = grain_evidence(contrast_of(effect_of(small, colour, dark_field)))
    guess = guess_ellipse(evidence) or Ellipse.in_box(np.array([0, 0, *size_of(small)]))
    first = trace_outline(evidence, guess)
    illumination = fit_illumination(small, cv2.dilate(first.mask, disc(4)) == 0, colour)
    if not first.mask.any():
        return first, illumination
    evidence = grain_evidence(contrast_of(effect_of(small, illumination, dark_field)))
    outline = trace_outline(evidence, guess_ellipse(evidence) or Ellipse.of_mask(first.mask))
    return Outline(add_spines(outline.mask, evidence), outline.edge_share), illumination


def cut_box(
    photo: np.ndarray, lighting: Lighting, boxes: np.ndarray, index: int, known_mask: np.ndarray | None = None
) -> Cut:
    """Cut out the grain in `boxes[index]`. The other boxes show where its neighbours are."""
    width, height = size_of(photo)
    around = crop_boxes(grow_boxes(boxes[[index]], 1.35), (0, 0, width, height))[0][0]
    x0, y0, x1, y1 = window = (*np.floor(around[:2]).astype(int), *np.ceil(around[2:]).astype(int))
    illumination = lighting.colour_at((width, height), window)
    effect = effect_of(photo[y0:y1, x0:x1], illumination, lighting.dark_field)
    effect = _fit(effect, min(KEEP_PX, max(effect.shape[:2])))
    small = _fit(effect, TRACE_PX)
    near = np.flatnonzero(intersections(boxes, around[None])[:, 0] > 0)
    local = (boxes[[index, *near[near != index]]] - (x0, y0, x0, y0)) * small.shape[1] / (x1 - x0)
    evidence = grain_evidence(contrast_of(small))
    trust = _own_ground(size_of(small), local)
    if known_mask is None:
        outline = trace_outline(evidence, Ellipse.in_box(grow_boxes(local[:1], 0.9)[0]), trust)
        outline = Outline(add_spines(outline.mask, evidence * trust), outline.edge_share)
    else:
        outline = Outline(_resize_mask(known_mask[y0:y1, x0:x1], size_of(small)), 1.0)
    ring = cv2.dilate(outline.mask, disc(4)) > cv2.dilate(outline.mask, disc(1))
    hidden_share = float(np.mean(evidence[ring] > 0.55)) if ring.any() else 1.0
    # Neighbours must not come along in the soft margin of the paste.
    foreign = (evidence > 0.45) & (cv2.dilate(outline.mask, disc(1)) == 0)
    own = 1 - resize(cv2.blur(cv2.dilate(foreign.astype(np.float32), disc(1)), (3, 3)), size_of(effect))
    own = np.maximum(own, resize(outline.mask.astype(np.float32), size_of(effect)))
    effect = 1 + (effect - 1) * own[..., None]
    cut = _finish(effect, outline, lighting.dark_field, x1 - x0, hidden_share)
    corners = boxes[index].reshape(2, 2)
    if not lighting.is_lit(
        (width, height), np.vstack([corners, corners[::-1] * (1, 0) + corners * (0, 1)])
    ).all():
        return replace(cut, quality=Quality(0, "at the edge of the field of view"))
    if corners.min() < 1 or (corners[1] > (width - 1, height - 1)).any():
        return replace(cut, quality=Quality(0, "cut off by the border"))
    return cut


def _own_ground(size: tuple[int, int], boxes: np.ndarray) -> np.ndarray:
    """1 on the pixels that are inside the first box and nearer to it than to another, for their sizes."""
    x, y = np.arange(size[0]) + 0.5, np.arange(size[1])[:, None] + 0.5
    reach = [
        np.hypot((x - cx) / (box[2] - box[0]), (y - cy) / (box[3] - box[1]))
        for (cx, cy), box in zip(box_centres(boxes), boxes, strict=True)
    ]
    x0, y0, x1, y1 = grow_boxes(boxes[:1], 1.06)[0]
    inside = (x > x0) & (x < x1) & (y > y0) & (y < y1)
    return (inside & (np.argmin(reach, axis=0) == 0)).astype(np.float32)


def _finish(
    effect: np.ndarray, outline: Outline, dark_field: bool, source_width: int, hidden_share: float
) -> Cut:
    mask = _resize_mask(outline.mask, size_of(effect))
    width, height = (side * float(source_width) / mask.shape[1] for side in cv2.boundingRect(mask)[2:])
    quality = judge(_fit(effect, TRACE_PX // 2), outline, (width * height) ** 0.5, hidden_share, dark_field)
    return Cut(effect, mask, dark_field, (width, height), quality)


def _fit(pixels: np.ndarray, longer_side: int) -> np.ndarray:
    return resize(pixels, scaled_size(size_of(pixels), longer_side / max(pixels.shape[:2])))


def _resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return (resize(mask.astype(np.float32), size) >= 0.5).astype(np.uint8)
