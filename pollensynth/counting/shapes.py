"""A grain's outline to a fraction of a pixel, and its area and axes."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter

from pollensynth.boxes import box_centres, box_sizes, edge_gaps, grow_boxes, intersections
from pollensynth.counting.frames import Reader
from pollensynth.counting.stored import Columns
from pollensynth.grains.optics import DARK_FIELD_LEVEL, contrast_of, transmittance_of
from pollensynth.grains.outline import Ellipse, grain_evidence, own_region, trace_once
from pollensynth.images import resize, scaled_size, size_of
from pollensynth.tiling import window_around, window_size

SURROUND = 1.4  # how much larger than its box a grain's window is
TRACE_GRAIN_PX, MEASURED_GRAIN_PX = 64, 128  # the size that an outline is found at, and at most refined at
RETRACED = 0.08  # in grain sizes: an outline this far from its box's ellipse is traced again from its own
POINTS = 48  # of an outline
REACH = 0.1  # how far the edge is looked for on both sides of that first outline, in grain sizes
LEAST_EDGE_SHARE = 0.6  # of an outline, that must run along a clear edge
CLEAR_STEP = 0.25  # across such an edge, as a share of the grain's contrast
SHINING = 0.15  # a grain that is so much brighter than its slide is seen in reflected light
_STEPS = np.linspace(-1, 1, 33)
_CALIPERS = np.stack([np.cos(np.radians(range(180))), np.sin(np.radians(range(180)))])


class Shape(NamedTuple):
    """In pixels. The axes are the largest and the least width between calipers, or Feret diameters."""

    area: float
    long_axis: float
    short_axis: float

    @staticmethod
    def of(outline: np.ndarray) -> "Shape":
        centred = outline - outline.mean(axis=0)
        widths = np.ptp(centred @ _CALIPERS, axis=0)
        return Shape(cv2.contourArea(centred.astype(np.float32)), float(widths.max()), float(widths.min()))


def measure(reader: Reader, size: tuple[int, int], columns: Columns, is_grain: np.ndarray) -> Columns:
    """The `outlines`, from each box's centre, and the `shapes` of a frame's boxes. NaN where there is none.

    Each grain is read again in its own plane, as the network may have seen it too small to measure.
    """
    boxes, grains, centres = columns["boxes"], np.flatnonzero(is_grain), box_centres(columns["boxes"])
    outlines = np.full((len(boxes), POINTS, 2), np.nan, np.float16)
    shapes = np.full((len(boxes), len(Shape._fields)), np.nan, np.float32)
    for row in sorted(grains.tolist(), key=lambda each: columns["planes"][each]):
        window = window_around(grow_boxes(boxes[[row]], SURROUND)[0], size)
        shrunk = window_size(window, min(1, MEASURED_GRAIN_PX / max(box_sizes(boxes[[row]])[0], 1)))
        pixels = reader.read(window, shrunk, int(columns["planes"][row]))
        zoom = np.divide(shrunk, window_size(window))
        local = (boxes[np.append(row, grains[grains != row])] - window[:2] * 2) * np.tile(zoom, 2)
        if (outline := find_outline(pixels, local[0], local[1:])) is not None:
            outline = outline / zoom + window[:2] - centres[row]
            outlines[row], shapes[row] = outline, Shape.of(outline)
    return {"outlines": outlines, "shapes": shapes}


def find_outline(pixels: np.ndarray, box: np.ndarray, others: np.ndarray) -> np.ndarray | None:
    """Its points, of shape (POINTS, 2), or None for a grain that is cut off or has no clear edge.

    `pixels` shows the grain's `box` and its SURROUND. The `others` are the boxes of other grains.
    """
    near = others[intersections(others, np.array([[0, 0, *size_of(pixels)]]))[:, 0] > 0]
    size_px = float(box_sizes(box[None])[0])
    if size_px < 4 or edge_gaps(box[None], size_of(pixels))[0] < 1:
        return None
    small = resize(pixels, scaled_size(size_of(pixels), TRACE_GRAIN_PX / size_px))
    zoom = np.divide(size_of(small), size_of(pixels))
    boxes = np.vstack([box, near]) * np.tile(zoom, 2)
    slide = _slide_colour(small, boxes)
    trust = own_region(size_of(small), grow_boxes(boxes, 1.1))
    x0, y0, x1, y1 = window_around(grow_boxes(boxes[:1], 0.5)[0], size_of(small))
    body = np.median(small[y0:y1, x0:x1], axis=(0, 1)) - slide
    shines = slide.max() < DARK_FIELD_LEVEL or body.mean() > SHINING * slide.mean()
    contrast = contrast_of(transmittance_of(small, slide, "dark-field" if shines else "bright-field"))
    if shines:  # its glow, and the glare of a meniscus, are no part of it
        contrast = np.maximum(contrast - 0.35 * np.median(contrast[y0:y1, x0:x1]), 0)
    evidence = grain_evidence(contrast)
    rough = trace_once(evidence, guess := Ellipse.in_box(grow_boxes(boxes[:1], 0.9)[0]), trust)
    if rough.mask.any() and _differ(traced := Ellipse.of_mask(rough.mask), guess):
        rough = trace_once(evidence, traced, trust)
    if rough.edge_share < LEAST_EDGE_SHARE or rough.mask.mean() < 0.1:
        return None
    outline, steps = _on_the_edge(pixels, (_even_points(rough.mask) + 0.5) / zoom, slide, size_px)
    if np.mean(steps > CLEAR_STEP * np.linalg.norm(body)) < LEAST_EDGE_SHARE:
        return None
    extent = np.hstack([outline.min(axis=0), outline.max(axis=0)])
    return outline if edge_gaps(extent[None], size_of(pixels))[0] > 1 else None


def _differ(first: Ellipse, second: Ellipse) -> bool:
    gaps = np.append(first.centre - second.centre, first.axes - second.axes)
    return bool(np.abs(gaps).max() > RETRACED * TRACE_GRAIN_PX)


def _slide_colour(pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Of what lies outside the grains, or in a crowd, outside this one."""
    covered = np.zeros(pixels.shape[:2], np.uint8)
    free = pixels.reshape(-1, 3)
    for x0, y0, x1, y1 in boxes.tolist():
        cv2.ellipse(
            covered, (((x0 + x1) / 2, (y0 + y1) / 2), (1.1 * (x1 - x0), 1.1 * (y1 - y0)), 0), (1,), -1
        )
        if cv2.countNonZero(covered) < 0.95 * covered.size:
            free = pixels[::3, ::3][covered[::3, ::3] == 0]
    return np.median(free, axis=0).astype(np.float32)


def _even_points(mask: np.ndarray) -> np.ndarray:
    """Evenly spaced along the mask's border, without its stairs."""
    border = max(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)[:, 0]
    smooth = gaussian_filter1d(border.astype(float), 2, axis=0, mode="wrap")
    along = np.cumsum(np.hypot(*(smooth - np.roll(smooth, 1, axis=0)).T))
    wanted = np.arange(POINTS) / POINTS * along[-1]
    return np.stack([np.interp(wanted, along, each, period=along[-1]) for each in smooth.T], axis=1)


def _on_the_edge(
    pixels: np.ndarray, points: np.ndarray, slide: np.ndarray, size_px: float
) -> tuple[np.ndarray, np.ndarray]:
    """Move each point outwards or inwards to where the grain gives way to the slide most steeply.

    Blur leaves that place where it is, which no threshold of contrast does. Also gives each step's height.
    """
    tangents = np.roll(points, -1, axis=0) - np.roll(points, 1, axis=0)
    normals = tangents[:, ::-1] * (1, -1) / np.maximum(np.hypot(*tangents.T), 1e-6)[:, None]
    normals *= np.sign((normals * (points - points.mean(axis=0))).sum())
    offsets = _STEPS * max(REACH * size_px, 3)
    places = (points[:, None] + offsets[:, None] * normals[:, None] - 0.5).astype(np.float32)
    smooth = cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), max(size_px / 160, 0.3))
    profiles = (
        cv2.remap(smooth, places, np.empty(0), cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE) - slide
    )
    inside = profiles[:, len(offsets) // 4 : len(offsets) // 2].mean(axis=1)
    hue = gaussian_filter1d(inside, 1.5, axis=0, mode="wrap")
    hue /= np.maximum(np.linalg.norm(hue, axis=1, keepdims=True), 1e-6)
    falls = -gaussian_filter1d((profiles * hue[:, None]).sum(axis=2), 1, axis=1, order=1)
    steepest = (falls * (1 - 0.5 * _STEPS**2)).argmax(axis=1)
    # The middle of the slope's upper part is exact between samples.
    top = falls[np.arange(POINTS), steepest, None]
    around = np.abs(np.arange(len(offsets)) - steepest[:, None]) <= 4
    weights = np.maximum(falls - 0.6 * top, 0) * around + 1e-9 * (offsets == 0)
    moves = weights @ offsets / weights.sum(axis=1)
    # A point far from its neighbours has found dirt, or another grain.
    usual, slack = median_filter(moves, 5, mode="wrap"), 0.02 * size_px
    moves = np.where(np.abs(moves - usual) > slack, usual, moves)
    return points + gaussian_filter1d(moves, 0.6, mode="wrap")[:, None] * normals, (falls * around).clip(
        0
    ).sum(axis=1)
