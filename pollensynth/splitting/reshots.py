"""Re-shots: the same grains at another place, angle, scale or focus, told by their keypoints."""

from dataclasses import dataclass

import cv2
import numpy as np

from pollensynth.images import size_of
from pollensynth.splitting.features import Features
from pollensynth.splitting.keypoint_index import mirrored, rooted
from pollensynth.splitting.texture import texture_agreement

RATIO = 0.85  # Lowe's test
TOLERANCE_PX = 2.5
MIN_CROP_INLIERS, MIN_PHOTO_INLIERS, MIN_OBJECTS = 9, 12, 3
# A taxon's pattern is symmetric, so look-alikes fit about as well in a mirror. One grain's flaws do not.
HANDEDNESS = 3
MIN_TEXTURE_AGREEMENT = 0.3
INTERIOR = 0.7  # of a crop's sides: the outline is much the same in every grain of a taxon


@dataclass(frozen=True)
class Fit:
    motion: np.ndarray  # 2 × 3, from the first image to the second
    inliers: np.ndarray  # the second image's keypoints that it explains, one for each place


def same_grain(first: Features, second: Features) -> bool:
    """Whether two crops show one grain."""
    fit = _one_handed_fit(first, second, MIN_CROP_INLIERS)
    if fit is None:
        return False
    width, height = size = size_of(second["grey"])
    moved = cv2.warpAffine(first["grey"], fit.motion, size, borderMode=cv2.BORDER_REPLICATE)
    overlap = cv2.warpAffine(np.ones_like(first["grey"]), fit.motion, size)
    oval = (width / 2, height / 2), (width * INTERIOR, height * INTERIOR), 0
    interior = cv2.ellipse(np.zeros_like(overlap), oval, (1,), cv2.FILLED)
    return texture_agreement(moved, second["grey"], overlap * interior > 0) > MIN_TEXTURE_AGREEMENT


def same_field(first: Features, second: Features) -> bool:
    """Whether two photos show several of the same grains in the same arrangement."""
    objects = min(len(np.unique(each["objects"])) for each in (first, second))
    # Lens dirt stays in place, even over a grain. A fit that does so too must explain half of the objects.
    for moving, needed in (
        (True, min(MIN_OBJECTS, objects)),
        (False, max(min(MIN_OBJECTS, objects), objects / 2)),
    ):
        fit = _one_handed_fit(first, second, MIN_PHOTO_INLIERS, moving)
        if fit and len(np.unique(second["objects"][fit.inliers])) >= needed:
            return True
    return False


def _one_handed_fit(first: Features, second: Features, inliers: int, moving: bool = False) -> Fit | None:
    """The fit, mirrored or not, if it has that many inliers and far more than the other hand has."""
    worse, better = sorted(
        (_fit(first, second, mirror, moving) for mirror in (False, True)), key=lambda fit: len(fit.inliers)
    )
    return better if len(better.inliers) >= max(inliers, HANDEDNESS * len(worse.inliers) + 1) else None


def _fit(first: Features, second: Features, mirror: bool, moving: bool) -> Fit:
    """The similarity that most matches agree on. With `moving`, only matches that changed place count."""
    ours, theirs = _matches(
        mirrored(first["descriptors"]) if mirror else first["descriptors"], second["descriptors"]
    )
    start, end = first["points"][ours], second["points"][theirs]
    # SIFT gives one place several keypoints, and a fit that shrinks to a point would count them all.
    kept = np.unique(end.round() @ (1, 1e4), return_index=True)[1]
    if moving:
        kept = kept[np.linalg.norm(start - end, axis=1)[kept] > 2 * TOLERANCE_PX]
    flip = np.array([-1 if mirror else 1, 1], np.float32)
    if len(kept) > 2:
        motion, fits = cv2.estimateAffinePartial2D(
            start[kept] * flip, end[kept], ransacReprojThreshold=TOLERANCE_PX, maxIters=len(kept) ** 2
        )
        if motion is not None:
            return Fit(motion * (*flip, 1), theirs[kept[fits.ravel() > 0]])
    return Fit(np.eye(2, 3), theirs[:0])


def _matches(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keypoints of ours that have one clear partner, closest first, and those partners."""
    if len(theirs) < 2:
        return np.empty(0, int), np.empty(0, int)
    gaps, partners = cv2.batchDistance(rooted(ours), rooted(theirs), cv2.CV_32F, normType=cv2.NORM_L2, K=2)
    order = np.argsort(gaps[:, 0], kind="stable")
    clear = order[gaps[order, 0] < RATIO * gaps[order, 1]]
    return clear, partners[clear, 0]
