"""Finding a grain's outline as the best closed path around its centre."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pollensynth.boxes import box_centres, grow_boxes
from pollensynth.grains.quick import quantile
from pollensynth.grains.shapes import disc

MIN_SPINES = 6
ANGLES = 72
RADII = np.linspace(0.02, 1.6, 64)  # in units of the guessed ellipse
_TURN = np.linspace(0, 2 * np.pi, ANGLES, endpoint=False)
_DIRECTIONS = np.stack([np.cos(_TURN), np.sin(_TURN)], axis=1)
_MOST_MOVE = 3  # in radii, from one angle to the next
_BEND_COSTS = 0.035 * np.abs(np.arange(-_MOST_MOVE, _MOST_MOVE + 1, dtype=np.float32))[:, None] ** 1.5
_RUN_UP = ANGLES // 4


@dataclass(frozen=True)
class Ellipse:
    centre: np.ndarray  # x, y
    axes: np.ndarray  # the 2×2 matrix that takes the unit circle to the ellipse

    @staticmethod
    def of_mask(mask: np.ndarray) -> "Ellipse":
        moments = cv2.moments(mask, binaryImage=True)
        spread = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]])
        _, variances, directions = cv2.eigen(spread / moments["m00"])
        axes = directions.T @ (2 * np.sqrt(np.maximum(variances, 1)) * directions)
        return Ellipse(np.array([moments["m10"], moments["m01"]]) / moments["m00"], axes)

    @staticmethod
    def in_box(box: np.ndarray) -> "Ellipse":
        return Ellipse((box[:2] + box[2:] - 1) / 2, np.diag((box[2:] - box[:2]) / 2))


@dataclass(frozen=True)
class Outline:
    mask: np.ndarray  # uint8, 1 inside
    edge_share: float  # the share of the path that runs along a real edge


def grain_evidence(contrast: np.ndarray) -> np.ndarray:
    """Contrast squeezed into 0 to 1, so that the step from slide to rim outweighs those inside the grain."""
    smooth = cv2.GaussianBlur(contrast, (0, 0), 0.7)
    noise, strong = quantile(smooth[::2, ::2].ravel(), np.array([0.12, 0.9]))
    half = max(2 * noise, 0.3 * strong, 0.02)
    return smooth**2 / (smooth**2 + np.float32(half) ** 2)


def estimate_ellipse(evidence: np.ndarray) -> Ellipse | None:
    """The largest blob, favouring those near the middle of the crop."""
    blobs = cv2.morphologyEx((evidence > 0.45).astype(np.uint8), cv2.MORPH_CLOSE, disc(2))
    middle = np.array(evidence.shape[::-1]) / 2

    def prominence(hull: np.ndarray) -> float:
        return cv2.contourArea(hull) * np.exp(-2 * (((hull[:, 0].mean(axis=0) - middle) / middle) ** 2).sum())

    hulls = [
        cv2.convexHull(c) for c in cv2.findContours(blobs, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    ]
    if not hulls:
        return None
    return Ellipse.of_mask(cv2.fillConvexPoly(np.zeros_like(blobs), max(hulls, key=prominence), (1,)))


def own_region(size: tuple[int, int], boxes: np.ndarray) -> np.ndarray:
    """1 on the pixels that are inside the first box and nearer to it than to another, for their sizes."""
    x, y = np.arange(size[0]) + 0.5, np.arange(size[1])[:, None] + 0.5
    reach = [
        np.hypot((x - cx) / (box[2] - box[0]), (y - cy) / (box[3] - box[1]))
        for (cx, cy), box in zip(box_centres(boxes), boxes, strict=True)
    ]
    x0, y0, x1, y1 = grow_boxes(boxes[:1], 1.06)[0]
    inside = (x > x0) & (x < x1) & (y > y0) & (y < y1)
    return (inside & (np.argmin(reach, axis=0) == 0)).astype(np.float32)


def trace_outline(evidence: np.ndarray, guess: Ellipse, trust: np.ndarray | None = None) -> Outline:
    """Trace twice: the first path gives a better centre and shape for the second.

    `trust` is 0 on pixels that may belong to a neighbour. There the path just keeps its course.
    """
    first = trace_once(evidence, guess, trust)
    return trace_once(evidence, Ellipse.of_mask(first.mask), trust) if first.mask.any() else first


def trace_once(evidence: np.ndarray, guess: Ellipse, trust: np.ndarray | None = None) -> Outline:
    rays = _DIRECTIONS @ guess.axes
    x, y = (guess.centre[:, None, None] + rays.T[..., None] * RADII).astype(np.float32)
    # Past the border nothing is known. Were it taken for bare slide, the border would pass for an edge.
    polar = cv2.remap(evidence, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    weight = cv2.remap(np.ones_like(evidence) if trust is None else trust, x, y, cv2.INTER_LINEAR)
    inside = cv2.blur(polar, (3, 1), anchor=(2, 0))
    step = inside - cv2.blur(polar, (3, 1), anchor=(0, 0))
    # Each pixel taken in counts for or against, so a path inside the grain loses to its outer edge.
    # The middle can only count for, since that of a colourless grain looks like bare slide.
    worth = (polar - 0.4) * weight - 0.25 * (1 - weight)
    enclosed = np.cumsum(np.where(RADII < 0.7, np.maximum(worth, 0), worth), axis=1)
    path = _best_closed_path(step + 0.09 * enclosed - 0.15 * (RADII - 1) ** 2)
    along = np.arange(ANGLES), path
    radii = cv2.GaussianBlur(np.tile(RADII[path], 3)[None], (3, 1), 0)[0, ANGLES:-ANGLES]
    # Filling a polygon adds half a pixel all round.
    polygon = guess.centre + (radii - 0.5 / np.linalg.norm(rays, axis=1))[:, None] * rays
    mask = cv2.fillPoly(
        np.zeros(evidence.shape, np.uint8), [np.round(polygon * 16).astype(np.int32)], (1,), shift=4
    )
    return Outline(mask, float(np.mean(step[along] > 0.08)))


def _best_closed_path(gain: np.ndarray) -> np.ndarray:
    """The radius index at each angle that earns most, less a cost for bends.

    It starts early and ends late, so that the ends of the lap between meet without trying every start.
    """
    gain = np.vstack([gain[-_RUN_UP:], gain, gain[:_RUN_UP]]).astype(np.float32)
    earned = gain[:, None] - _BEND_COSTS  # by angle, move and radius
    totals = np.full((len(gain) + 1, len(RADII) + 2 * _MOST_MOVE), -np.inf, np.float32)
    reached = totals[:, _MOST_MOVE:-_MOST_MOVE]
    reached[0] = 0
    for before, options, after in zip(
        sliding_window_view(totals, len(RADII), axis=1), earned, reached[1:], strict=False
    ):
        np.maximum.reduce(np.add(options, before, options), 0, None, after)
    path = [int(reached[-1].argmax())]
    for options in earned[:_RUN_UP:-1]:
        path.append(path[-1] + int(options[:, path[-1]].argmax()) - _MOST_MOVE)
    return np.array(path[::-1][:ANGLES])


def add_spines(mask: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Add the spines that a smooth path cuts off. A few lone bumps are dirt or a neighbour instead."""
    area = int(mask.sum())
    body = cv2.dilate(mask, disc(1))
    nearby = (evidence > 0.5).astype(np.uint8) * cv2.dilate(mask, disc(0.2 * np.sqrt(area / np.pi)))
    _, parts, stats, _ = cv2.connectedComponentsWithStats((nearby > body).astype(np.uint8))
    attached = np.unique(parts[(cv2.dilate(body, disc(1)) > 0) & (parts > 0)]).astype(int)
    spines = attached[stats[attached, cv2.CC_STAT_AREA] < 0.015 * area]
    if len(spines) < MIN_SPINES:
        return mask
    return cv2.morphologyEx(mask | np.isin(parts, spines), cv2.MORPH_CLOSE, disc(1)) | (body * nearby)
