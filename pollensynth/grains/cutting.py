"""Cutting one grain or piece of debris out of a crop or a box, and scoring whether it is fit to paste."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from pollensynth.boxes import Box, as_boxes, edge_gaps, grow_boxes, intersections
from pollensynth.grains.illumination import (
    Lighting,
    as_colour,
    bright_field_mask,
    crop_lighting,
    fit_illumination,
)
from pollensynth.grains.optics import DARK_FIELD_LEVEL, contrast_of, faded, transmittance_of
from pollensynth.grains.outline import (
    Ellipse,
    Outline,
    add_spines,
    estimate_ellipse,
    grain_evidence,
    own_region,
    trace_once,
    trace_outline,
)
from pollensynth.grains.quick import quantile, resample, resample_to_fit
from pollensynth.grains.shapes import disc, fill_outlines, outline_solidity, resize_mask
from pollensynth.images import size_of
from pollensynth.recipe import Light
from pollensynth.tiling import Window, window_around

PASS_MARK = 0.5  # the lowest quality score of a cut-out that is pasted
BRIGHT_SLIDE_LEVEL = 200
TRACE_PX = 112  # outlines are traced on a copy whose longer side is this
KEEP_PX = 320  # the most pixels that a cut-out keeps on its longer side
CROP_RIM_PX = 2  # image editors leave a line of white or transparent pixels around a selection


@dataclass(frozen=True)
class Quality:
    score: float  # 0 to 1: the result of the weakest test
    weakness: str  # what that test found, in words

    @property
    def accepted(self) -> bool:
        return self.score >= PASS_MARK


def score_quality(
    transmittance: np.ndarray, outline: Outline, source_width: int, hidden_share: float, light: Light
) -> Quality:
    """`source_width` is that of `transmittance` in the source. `hidden_share` of the outline is touched."""
    transmittance = resample_to_fit(transmittance, 56)
    inside = resize_mask(outline.mask, size_of(transmittance)) > 0
    if inside.sum() < 9:
        return Quality(0, "no grain found")
    contour = max(cv2.findContours(outline.mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)[:, 0]
    on_border = ((contour == 0) | (contour == np.array(size_of(outline.mask)) - 1)).any(axis=1).sum()
    short, long = sorted(cv2.minAreaRect(contour)[1])
    glow = quantile(transmittance[inside], 0.5).max() if light == "bright-field" else 1
    scores = {
        "too small": _rate(np.sqrt(short * long) * source_width / outline.mask.shape[1], limit=10, ideal=30),
        "too faint": _rate(quantile(contrast_of(transmittance)[inside], 0.9), limit=0.03, ideal=0.1),
        "no clear edge": _rate(outline.edge_share, limit=0.45, ideal=1),
        "cut off by the border": _rate(on_border / max(cv2.arcLength(contour, True), 1), limit=0.45, ideal=0),
        "a sliver": _rate(short / max(long, 1), limit=0.2, ideal=0.4),
        "a ragged outline": _rate(outline_solidity(contour), limit=0.75, ideal=0.92),
        "hemmed in by its neighbours": _rate(hidden_share, limit=0.35, ideal=0),
        "brighter than its illumination": _rate(glow, limit=1.35, ideal=1.05),
    }
    weakness = min(scores, key=scores.__getitem__)
    return Quality(round(scores[weakness], 3), weakness)


def _rate(value: float | np.ndarray, limit: float, ideal: float) -> float:
    """The pass mark at `limit`, and 1 at `ideal`."""
    return min(max(PASS_MARK + (1 - PASS_MARK) * (float(value) - limit) / (ideal - limit), 0.0), 1.0)


@dataclass(frozen=True)
class CutFacts:
    outline_xyxy: Box  # the outline's bounds, in pixels of the source image
    light: Light
    slide: tuple[int, int, int]  # the colour of the bare slide
    quality: Quality
    box_xyxy: Box | None = None  # the box that it was cut from

    @property
    def extent(self) -> tuple[float, float]:
        x0, y0, x1, y1 = self.outline_xyxy
        return x1 - x0, y1 - y0

    @property
    def size_px(self) -> float:
        return math.sqrt(math.prod(self.extent))

    @property
    def box_margin(self) -> float:
        """How far its box stands off the outline on each side, as a share of its size."""
        x0, y0, x1, y1 = self.box_xyxy or (0, 0, *self.extent)
        return (x1 - x0 + y1 - y0 - sum(self.extent)) / 4 / self.size_px


@dataclass(frozen=True)
class Cut:
    """A grain's transmittance, with its outline. optics.py says what it holds in each light."""

    transmittance: np.ndarray  # float32 (height, width, 3)
    mask: np.ndarray  # uint8 (height, width), 1 inside
    facts: CutFacts


class _Site(NamedTuple):
    """Where a transmittance was measured."""

    window: Window  # in the source image
    light: Light
    slide: tuple[int, int, int]

    @property
    def width(self) -> int:
        return self.window[2] - self.window[0]


def cut_crop(pixels: np.ndarray, known_mask: np.ndarray | None = None, light: Light | None = None) -> Cut:
    """Cut the grain out of a single-grain crop. `light` settles what the crop alone leaves in doubt."""
    if known_mask is None and (known_mask := bright_field_mask(pixels, light)) is not None:
        pixels = pixels * known_mask[..., None]
    x0, y0, x1, y1 = window = _tight_window(pixels, light) if known_mask is None else (0, 0, *size_of(pixels))
    kept = resample_to_fit(pixels[y0:y1, x0:x1], KEEP_PX)
    small = resample_to_fit(kept, TRACE_PX, enlarge=True)
    if known_mask is None:
        colour, light = crop_lighting(small, light)
        outline, illumination = _outline_crop(small, colour, light)
        transmittance = transmittance_of(kept, resample(illumination, size_of(kept)), light)
    else:
        outline, inside = (
            Outline(resize_mask(known_mask, size_of(small)), 1.0),
            resize_mask(known_mask, size_of(kept)),
        )
        colour, light = _masked_lighting(kept, inside, light)
        transmittance = np.where(inside[..., None], transmittance_of(kept, colour, light), np.float32(1))
    quality = score_quality(transmittance, outline, x1 - x0, 0, light)
    return _finish_cut(transmittance, outline.mask, _Site(window, light, as_colour(colour)), quality)


def _tight_window(pixels: np.ndarray, light: Light | None) -> Window:
    """A grain that is small in its crop gets a tighter one, so that it is traced and kept in full detail."""
    rim = CROP_RIM_PX if min(pixels.shape[:2]) > 10 * CROP_RIM_PX else 0
    _, _, right, bottom = whole = rim, rim, pixels.shape[1] - rim, pixels.shape[0] - rim
    small = resample_to_fit(pixels[rim:bottom, rim:right], TRACE_PX // 2, enlarge=True)
    guess = estimate_ellipse(
        grain_evidence(contrast_of(transmittance_of(small, *crop_lighting(small, light))))
    )
    if guess is None:
        return whole
    reach = 1.5 * np.linalg.norm(guess.axes, axis=1) + 2
    if reach.max() > 0.42 * max(small.shape):
        return whole
    window = (guess.centre + 0.5 + [-reach, reach]) * (right - rim) / small.shape[1]
    x0, y0, x1, y1 = (np.maximum(window, 0).astype(int).ravel() + rim).tolist()
    return x0, y0, min(x1 + 1, right), min(y1 + 1, bottom)


def _masked_lighting(pixels: np.ndarray, mask: np.ndarray, light: Light | None) -> tuple[np.ndarray, Light]:
    if mask.all() or not mask.any():
        return crop_lighting(pixels, light)
    low, colour, high = np.quantile(pixels[mask == 0], (0.25, 0.5, 0.75), axis=0).astype(np.float32)
    if not np.array_equal(low, high):
        return colour, crop_lighting(pixels, light)[1]
    inside = pixels[mask > 0].max(axis=1)
    if light == "dark-field" or (light is None and np.median(inside) < DARK_FIELD_LEVEL):
        return np.zeros_like(colour), "dark-field"
    # An editor has blanked the slide, so the grain's brightest parts are the only guide to the lamp.
    return np.full_like(colour, max(np.quantile(inside, 0.99), BRIGHT_SLIDE_LEVEL)), "bright-field"


def _outline_crop(small: np.ndarray, colour: np.ndarray, light: Light) -> tuple[Outline, np.ndarray]:
    """The outline and the illumination, each of which improves the estimate of the other."""
    evidence = grain_evidence(contrast_of(transmittance_of(small, colour, light)))
    first = trace_once(evidence, _main_ellipse(evidence))
    illumination = fit_illumination(small, cv2.dilate(first.mask, disc(4)) == 0, colour)
    if not first.mask.any():
        return first, illumination
    evidence = grain_evidence(contrast_of(transmittance_of(small, illumination, light)))
    outline = trace_outline(evidence, _main_ellipse(evidence))
    return Outline(add_spines(outline.mask, evidence), outline.edge_share), illumination


def _main_ellipse(evidence: np.ndarray) -> Ellipse:
    """Crops are tight by now, so a small blob is only a piece of a faint wall that the border has cut up."""
    guess = estimate_ellipse(evidence)
    if guess and np.pi * np.linalg.det(guess.axes) > 0.1 * evidence.size:
        return guess
    return Ellipse.in_box(np.array([0, 0, *size_of(evidence)]))


def _box_transmittance(photo: np.ndarray, lighting: Lighting, box: np.ndarray) -> tuple[np.ndarray, _Site]:
    """The transmittance in a window a little larger than `box`, reduced to KEEP_PX, and that window."""
    x0, y0, x1, y1 = window = window_around(grow_boxes(box[None], 1.35)[0], size_of(photo))
    illumination = lighting.colour_at(size_of(photo), window)
    transmittance = resample_to_fit(
        transmittance_of(photo[y0:y1, x0:x1], illumination, lighting.light), KEEP_PX
    )
    return transmittance, _Site(window, lighting.light, lighting.slide)


def cut_box(
    photo: np.ndarray, lighting: Lighting, boxes: np.ndarray, index: int, known_mask: np.ndarray | None = None
) -> Cut:
    """Cut out the grain in `boxes[index]`. The other boxes show where its neighbours are."""
    transmittance, site = _box_transmittance(photo, lighting, boxes[index])
    x0, y0, x1, y1 = site.window
    small = resample_to_fit(transmittance, TRACE_PX, enlarge=True)
    evidence = grain_evidence(contrast_of(small))
    if known_mask is None:
        near = np.flatnonzero(intersections(boxes, as_boxes([x0, y0, x1, y1]))[:, 0] > 0)
        local = (boxes[[index, *near[near != index]]] - (x0, y0, x0, y0)) * small.shape[1] / (x1 - x0)
        trust = own_region(size_of(small), local)
        outline = trace_outline(evidence, Ellipse.in_box(grow_boxes(local[:1], 0.9)[0]), trust)
        outline = Outline(add_spines(outline.mask, evidence * trust), outline.edge_share)
    else:
        outline = Outline(resize_mask(known_mask[y0:y1, x0:x1], size_of(small)), 1.0)
    ring = cv2.dilate(outline.mask, disc(4)) > cv2.dilate(outline.mask, disc(1))
    hidden_share = float(np.mean(evidence[ring] > 0.55)) if ring.any() else 1.0
    transmittance = _without_neighbours(transmittance, evidence, outline.mask)
    quality = out_of_view(boxes[index], lighting, size_of(photo))
    if not quality and outline.mask.sum() > outline.mask[1:-1, 1:-1].sum() + 10:
        quality = Quality(0, "runs out of its box")
    quality = quality or score_quality(transmittance, outline, x1 - x0, hidden_share, lighting.light)
    return _finish_cut(transmittance, outline.mask, site, quality, tuple(boxes[index].tolist()))


def _without_neighbours(transmittance: np.ndarray, evidence: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """They must not come along in the soft margin of a paste."""
    foreign = ((evidence > 0.45) & (cv2.dilate(mask, disc(1)) == 0)).astype(np.float32)
    own = np.maximum(1 - cv2.blur(cv2.dilate(foreign, disc(1)), (3, 3)), mask)
    return faded(transmittance, resample(own, size_of(transmittance)))


def out_of_view(box: np.ndarray, lighting: Lighting, photo_size: tuple[int, int]) -> Quality | None:
    if edge_gaps(box[None], photo_size)[0] < 1:
        return Quality(0, "cut off by the border")
    if not lighting.is_lit(photo_size, box[[[0, 1], [0, 3], [2, 1], [2, 3]]]).all():
        return Quality(0, "at the edge of the field of view")
    return None


def _finish_cut(
    transmittance: np.ndarray, mask: np.ndarray, site: _Site, quality: Quality, box: Box | None = None
) -> Cut:
    """`mask` may have any size."""
    mask = resize_mask(mask, size_of(transmittance))
    x, y, width, height = (each * site.width / mask.shape[1] for each in cv2.boundingRect(mask))
    x, y = x + site.window[0], y + site.window[1]
    return Cut(
        transmittance, mask, CutFacts((x, y, x + width, y + height), site.light, site.slide, quality, box)
    )


def cut_debris_crop(
    pixels: np.ndarray, known_mask: np.ndarray | None = None, light: Light | None = None
) -> Cut:
    kept = resample_to_fit(pixels, KEEP_PX)
    colour, light = crop_lighting(kept, light)
    site = _Site((0, 0, *size_of(pixels)), light, as_colour(colour))
    return _cut_debris(transmittance_of(kept, colour, light), site, known_mask)


def cut_debris_box(photo: np.ndarray, lighting: Lighting, box: np.ndarray) -> Cut:
    return _cut_debris(*_box_transmittance(photo, lighting, box))


def _cut_debris(transmittance: np.ndarray, site: _Site, mask: np.ndarray | None = None) -> Cut:
    """Debris has any shape, so contrast alone outlines it."""
    if mask is None:
        small = resample_to_fit(transmittance, TRACE_PX // 2, enlarge=True)
        visible = (grain_evidence(contrast_of(small)) > 0.5).astype(np.uint8)
        mask = cv2.morphologyEx(cv2.morphologyEx(visible, cv2.MORPH_CLOSE, disc(3)), cv2.MORPH_OPEN, disc(1))
        mask = fill_outlines(mask, np.inf)
    rim = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    if mask.mean() < 0.02 or min(size_of(transmittance)) < 8:
        quality = Quality(0, "nothing found")
    else:
        quality = Quality(round(max(0, 1 - 2.5 * float(rim.mean())), 3), "cut off by the border")
    # Smudges have no edge, so the cut must not give them one.
    weight = cv2.GaussianBlur(
        resample(mask.astype(np.float32), size_of(transmittance)), (0, 0), 0.05 * min(size_of(transmittance))
    )
    transmittance = faded(transmittance, np.minimum(1.5 * weight**2, 1))
    return _finish_cut(transmittance, mask, site, quality)
