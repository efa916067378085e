"""One box for each grain, from the tiles that saw it."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from pollensynth.boxes import box_areas, box_centres, box_sizes, intersections, to_xywh
from pollensynth.inference.detections import Detections, join
from pollensynth.tiling import Window

SAME_GRAIN_IOU = 0.55
SAME_GRAIN_SHARE = 0.5  # of a cut box that lies in another
EDGE_PX = 2
MOST_VIEWS = 6


def merge_tiles(
    parts: list[Detections], windows: list[Window], size: tuple[int, int], overlap: float
) -> Detections:
    """In the image's coordinates.

    A box that touches an inner tile edge is dropped, since the next tile shows that grain whole. One
    too large for that to be sure is kept, unless some tile did show it whole.
    """
    found = join(parts)
    tiles = np.repeat(windows, [len(part.boxes) for part in parts], axis=0)
    corners = np.tile(tiles[:, :2], 2)
    found = Detections(np.clip(found.boxes + corners, corners, np.tile(tiles[:, 2:], 2)), found.probabilities)
    cut = (np.abs(found.boxes - tiles) < EDGE_PX) & (tiles != (0, 0, *size))
    extents = np.tile(found.boxes[:, 2:] - found.boxes[:, :2], 2)
    kept = ~(cut & (extents < overlap - 2 * EDGE_PX)).any(axis=1) & (extents > 0).all(axis=1)
    views, pieces = found[kept & ~cut.any(axis=1)], found[kept & cut.any(axis=1)]
    whole = _average_views(suppress_overlaps(views), views)
    # Averaging and joining move boxes, and may bring two of them together.
    return suppress_overlaps(join([whole, _join_pieces(pieces, whole)]))


def suppress_overlaps(found: Detections, most_iou: float = SAME_GRAIN_IOU) -> Detections:
    """Of boxes that overlap by more, only the highest-scoring stays. The result is sorted by score."""
    return found[best_rows(found.boxes, found.scores, most_iou)]


def best_rows(boxes: np.ndarray, scores: np.ndarray, most_iou: float = SAME_GRAIN_IOU) -> np.ndarray:
    # OpenCV drops scores of 0, and takes a float's last digits for a tie.
    ranks = np.empty(len(scores))
    ranks[np.argsort(-scores, kind="stable")] = np.arange(len(scores), 0, -1)
    return np.array(cv2.dnn.NMSBoxes(to_xywh(boxes).tolist(), ranks.tolist(), 0, most_iou), int)


def _average_views(best: Detections, views: Detections) -> Detections:
    """Overlapping tiles see a grain several times, and the mean of those views is better than any one."""
    if not len(views.boxes):
        return best
    _, near = KDTree(box_centres(views.boxes)).query(
        box_centres(best.boxes), min(MOST_VIEWS, len(views.boxes))
    )
    near = near.reshape(len(best.boxes), -1)
    alike = np.abs(views.boxes[near] - best.boxes[:, None]).max(axis=2) < 0.2 * box_sizes(best.boxes)[:, None]
    # A view belongs to one box alone, the highest-scoring that it is like, or a weak box would take on
    # the place and score of its strong neighbour.
    rows, owners = np.arange(len(near))[:, None], np.full(len(views.boxes), len(near))
    np.minimum.at(owners, near, np.where(alike, rows, len(near)))
    own = alike & (owners[near] == rows) & (views.scores[near] <= best.scores[:, None])
    weights = np.column_stack([np.full(len(near), 1e-6), own * views.scores[near]])
    weights /= weights.sum(axis=1, keepdims=True)
    boxes, scores = (
        weights[:, :1] * kept + np.einsum("nk,nkc->nc", weights[:, 1:], others[near])
        for kept, others in ((best.boxes, views.boxes), (best.probabilities, views.probabilities))
    )
    return Detections(boxes, scores)


def _join_pieces(pieces: Detections, whole: Detections) -> Detections:
    """The large grains that no tile showed whole, each as the box around its pieces."""
    within = intersections(pieces.boxes, whole.boxes) > SAME_GRAIN_SHARE * box_areas(pieces.boxes)[:, None]
    # A weak box around a piece is no sight of its grain.
    pieces = pieces[~(within & (whole.scores > pieces.scores[:, None] / 2)).any(axis=1)]
    pieces = pieces[np.argsort(-pieces.scores, kind="stable")]
    boxes, free, leaders = pieces.boxes.copy(), np.ones(len(pieces.boxes), bool), []
    for row in range(len(boxes)):
        if free[row]:
            leaders.append(row)
            boxes[row] = _gather(pieces, row, free)
    return Detections(boxes, pieces.probabilities)[np.array(leaders, int)]


def _gather(pieces: Detections, row: int, free: np.ndarray) -> np.ndarray:
    """Grow a piece's box over the free pieces that share it, and mark those as taken."""
    box, areas, sure = pieces.boxes[[row]], box_areas(pieces.boxes), pieces.scores > pieces.scores[row] / 2
    while (
        own := free
        & (intersections(box, pieces.boxes)[0] > SAME_GRAIN_SHARE * areas.clip(max=box_areas(box)))
    ).any():
        free &= ~own
        members = np.vstack([box, pieces.boxes[own & sure]])
        box = np.hstack([members[:, :2].min(axis=0), members[:, 2:].max(axis=0)])[None]
    return box[0]
