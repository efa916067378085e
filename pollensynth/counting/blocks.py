"""One block of a frame: its grains, how much of it is lit, and a small picture."""

from dataclasses import asdict, dataclass
from pathlib import Path

import cv2
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from pollensynth.boxes import box_centres, box_sizes
from pollensynth.grains.illumination import COARSE_GRAIN_PX
from pollensynth.grains.optics import DARK_FIELD_LEVEL
from pollensynth.images import resize, scaled_size, size_of
from pollensynth.inference.detections import Detections, join
from pollensynth.storage import write_atomically
from pollensynth.tiling import BLACK_LEVEL

SURROUND_GRAINS = 3  # a black patch narrower than this many grains is dirt on the slide
PLANE_DRIFT, PLANE_SWELL = 0.3, 1.8  # how far defocus may move a box, in its own size, and enlarge it


@dataclass(frozen=True)
class Block:
    """Boxes are in the frame's pixels, and areas are shares of the block's core."""

    boxes: np.ndarray
    class_scores: np.ndarray
    grain_scores: np.ndarray
    planes: np.ndarray  # the one that each grain is surest in
    # For each grain, whether its centre and each of its box's corners lie outside the surround of a
    # bright field, and outside what was never scanned: bool (grains, 2, 5).
    seen: np.ndarray
    shares: np.ndarray  # of the core: outside that surround, scanned, and bright
    picture: np.ndarray

    def save(self, path: Path) -> None:
        write_atomically(
            path, save({name: np.ascontiguousarray(part) for name, part in asdict(self).items()})
        )

    @staticmethod
    def load(path: Path) -> "Block | None":
        try:
            return Block(**load_file(path))
        except (FileNotFoundError, SafetensorError):
            return None


def light_masks(pixels: np.ndarray, grain_px: float) -> np.ndarray:
    """Three coarse masks: not the black surround, not unscanned, and bright over several grains."""
    coarse = resize(pixels, scaled_size(size_of(pixels), min(1, COARSE_GRAIN_PX / grain_px)))
    brightness = np.maximum.reduce(cv2.split(coarse))
    black_level = max(BLACK_LEVEL, 0.2 * float(np.quantile(brightness[::4, ::4], 0.9)))
    surround, unscanned, bright = map(
        _wide_parts, (brightness <= black_level, brightness == 0, brightness >= DARK_FIELD_LEVEL)
    )
    return np.array([~surround, ~unscanned, bright])


def _wide_parts(mask: np.ndarray) -> np.ndarray:
    """The connected parts that are somewhere SURROUND_GRAINS wide."""
    if mask.all() or not mask.any():
        return mask
    parts = cv2.connectedComponents(mask.view(np.uint8))[1]
    wide = cv2.erode(mask.view(np.uint8), np.ones((SURROUND_GRAINS * COARSE_GRAIN_PX + 1,) * 2, np.uint8))
    return np.isin(parts, np.unique(parts[wide > 0]))


def sample_masks(masks: np.ndarray, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """`Block.seen`, for boxes in an image of `size` that the masks cover."""
    corners = boxes[:, [[0, 1], [0, 3], [2, 1], [2, 3]]]
    points = np.concatenate([box_centres(boxes)[:, None], corners], axis=1)
    coarse = np.array(size_of(masks[0]))
    cells = np.clip(points * coarse / size, 0, coarse - 1).astype(int)
    return masks[:2, cells[..., 1], cells[..., 0]].transpose(1, 0, 2)


def merge_planes(planes: list[Detections]) -> tuple[Detections, np.ndarray]:
    """Each grain once, as it is in the plane where the network is surest of it, and that plane's number."""
    found, numbers = join(planes), np.repeat(np.arange(len(planes)), [len(each.boxes) for each in planes])
    if len(planes) == 1:
        return found, numbers
    centres, sizes = box_centres(found.boxes), box_sizes(found.boxes)
    free, kept = np.ones(len(sizes), bool), []
    for row in np.argsort(-found.grain_scores, kind="stable"):
        if free[row]:
            kept.append(row)
            larger, smaller = np.maximum(sizes, sizes[row]), np.minimum(sizes, sizes[row])
            near = np.hypot(*(centres - centres[row]).T) < PLANE_DRIFT * larger
            free &= ~(near & (larger < PLANE_SWELL * smaller) & (numbers != numbers[row]))
    return found[np.array(kept, int)], numbers[np.array(kept, int)]
