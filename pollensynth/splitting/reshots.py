"""Re-shots: the same grains at another place, angle, scale or focus, told by their keypoints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pollensynth.images import size_of
from pollensynth.parallel import read_ahead
from pollensynth.splitting.features import Features, NeighbourIndex, Subject, texture_agreement

LOWE_RATIO = 0.85  # of the distances to a keypoint's two nearest partners
TOLERANCE_PX = 2.5
MIN_CROP_INLIERS, MIN_PHOTO_INLIERS, MIN_OBJECTS = 9, 12, 3
# A taxon's pattern is symmetric, so look-alikes fit about as well in a mirror. One grain's flaws do not.
MIRROR_RATIO = 3
MIN_TEXTURE_AGREEMENT = 0.3
INTERIOR = 0.7  # of a crop's sides: the outline is much the same in every grain of a taxon

# For the index that proposes pairs.
DIMENSIONS = 32  # of SIFT's 128, by principal components
NEIGHBOURS = 6  # for each keypoint
MIN_VOTES, CANDIDATES = 3, 3  # for each image, and again for its mirror image
ANGLE_BINS = 18


@dataclass(frozen=True)
class Alignment:
    transform: np.ndarray  # a 2 × 3 similarity, from the first image to the second
    inliers: np.ndarray  # the second image's keypoints that it explains, one for each place


def same_grain(first: Features, second: Features) -> bool:
    """Whether two crops show one grain."""
    alignment = _distinct_alignment(first, second, MIN_CROP_INLIERS)
    if alignment is None:
        return False
    width, height = size = size_of(second["grey"])
    moved = cv2.warpAffine(first["grey"], alignment.transform, size, borderMode=cv2.BORDER_REPLICATE)
    overlap = cv2.warpAffine(np.ones_like(first["grey"]), alignment.transform, size)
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
        alignment = _distinct_alignment(first, second, MIN_PHOTO_INLIERS, moving)
        if alignment and len(np.unique(second["objects"][alignment.inliers])) >= needed:
            return True
    return False


def _distinct_alignment(
    first: Features, second: Features, inliers: int, moving: bool = False
) -> Alignment | None:
    """The alignment, mirrored or not, if it has that many inliers and far more than the other has."""
    worse, better = sorted(
        (_align(first, second, mirror, moving) for mirror in (False, True)),
        key=lambda each: len(each.inliers),
    )
    return better if len(better.inliers) >= max(inliers, MIRROR_RATIO * len(worse.inliers) + 1) else None


def _align(first: Features, second: Features, mirror: bool, moving: bool) -> Alignment:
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
        transform, agreeing = cv2.estimateAffinePartial2D(
            start[kept] * flip, end[kept], ransacReprojThreshold=TOLERANCE_PX, maxIters=len(kept) ** 2
        )
        if transform is not None:
            return Alignment(transform * (*flip, 1), theirs[kept[agreeing.ravel() > 0]])
    return Alignment(np.eye(2, 3), theirs[:0])


def _matches(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keypoints of ours that have one clear partner, closest first, and those partners."""
    if len(theirs) < 2:
        return np.empty(0, int), np.empty(0, int)
    own, other, rows = root_sift(ours), root_sift(theirs), np.arange(len(ours))
    squares = (-2 * own) @ other.T
    squares += theirs.sum(axis=1, dtype=np.float32)
    partners = squares.argmin(axis=1)
    nearest, squares[rows, partners] = squares[rows, partners], np.inf
    nearest, second = np.array([nearest, squares.min(axis=1)]) + ours.sum(axis=1)
    order = np.argsort(nearest, kind="stable")
    clear = order[nearest[order] < LOWE_RATIO**2 * second[order]]
    return clear, partners[clear]


def reshot_candidates(subjects: Sequence[Subject], keypoints: int) -> list[tuple[int, int]]:
    """Pairs worth aligning. Each image's strongest `keypoints` vote for the owners of their nearest ones."""
    descriptors, angles = [], []
    for features in map(Subject.load, subjects):
        descriptors.append(features["descriptors"][:keypoints].copy())
        angles.append(features["angles"][:keypoints].copy())
    owners = np.repeat(np.arange(len(subjects)), [len(each) for each in angles])
    filled = np.unique(owners).tolist()
    if len(filled) < 2:
        return []
    sample = root_sift(np.vstack([descriptors[owner] for owner in filled[:: len(filled) // 500 + 1]]))
    axes = np.linalg.eigh(np.cov(sample.T))[1][:, -DIMENSIONS:].astype(np.float32)
    index = NeighbourIndex(np.vstack([root_sift(each) @ axes for each in descriptors]))
    indexed_angles = np.concatenate(angles)

    def pairs_of(first: int) -> Iterator[tuple[int, int]]:
        versions = (descriptors[first], angles[first]), (mirrored(descriptors[first]), 180 - angles[first])
        for queries, own_angles in versions:
            rows, _ = index.nearest(root_sift(queries) @ axes, NEIGHBOURS)
            foreign = owners[rows] != first
            turns = indexed_angles[rows] - own_angles[:, None]
            for second in _most_voted(owners[rows][foreign], turns[foreign]):
                yield min(first, second), max(first, second)

    return sorted(set().union(*read_ahead(lambda first: set(pairs_of(first)), filled)))


def _most_voted(owners: np.ndarray, turns: np.ndarray) -> list[int]:
    """Votes add up only where they agree on the turn, which those of look-alikes seldom do."""
    bins = (turns * ANGLE_BINS // 360).astype(int)
    ballots = owners * ANGLE_BINS + np.stack([bins, bins + 1]) % ANGLE_BINS
    choices, votes = np.unique(ballots, return_counts=True)
    ranked = choices[np.argsort(-votes, kind="stable")[: (votes >= MIN_VOTES).sum()]] // ANGLE_BINS
    return list(dict.fromkeys(ranked.tolist()))[:CANDIDATES]


def root_sift(descriptors: np.ndarray) -> np.ndarray:
    """RootSIFT, in which one strong edge does not swamp the distance."""
    return np.sqrt(descriptors, dtype=np.float32)


def mirrored(descriptors: np.ndarray) -> np.ndarray:
    """The descriptors of the mirrored image. Each is 4 × 4 cells of 8 directions."""
    return descriptors.reshape(-1, 4, 4, 8)[:, ::-1, :, -np.arange(8)].reshape(-1, 128)
