"""Proposing re-shots: images vote for the owners of the keypoints that are nearest to their own."""

from collections.abc import Sequence

import numpy as np

from pollensynth.splitting.features import Subject
from pollensynth.splitting.neighbours import NeighbourIndex

DIMENSIONS = 32  # of SIFT's 128, by principal components
NEIGHBOURS = 6  # for each keypoint
MIN_VOTES, CANDIDATES = 3, 3  # for each image and hand
ANGLE_BINS = 18


def reshot_candidates(subjects: Sequence[Subject], keypoints: int) -> list[tuple[int, int]]:
    """Pairs worth aligning, going by the strongest `keypoints` of each image."""
    descriptors, angles = [], []
    for features in map(Subject.load, subjects):
        descriptors.append(features["descriptors"][:keypoints].copy())
        angles.append(features["angles"][:keypoints].copy())
    owners = np.repeat(np.arange(len(subjects)), [len(each) for each in angles])
    filled = np.unique(owners).tolist()
    if len(filled) < 2:
        return []
    sample = rooted(np.vstack([descriptors[owner] for owner in filled[:: len(filled) // 500 + 1]]))
    axes = np.linalg.eigh(np.cov(sample.T))[1][:, -DIMENSIONS:].astype(np.float32)
    index = NeighbourIndex(np.vstack([rooted(each) @ axes for each in descriptors]))
    indexed_angles = np.concatenate(angles)
    pairs = set()
    for first in filled:
        hands = (descriptors[first], angles[first]), (mirrored(descriptors[first]), 180 - angles[first])
        for queries, own_angles in hands:
            rows, _ = index.nearest(rooted(queries) @ axes, NEIGHBOURS)
            foreign = owners[rows] != first
            turns = indexed_angles[rows] - own_angles[:, None]
            elected = _elect(owners[rows][foreign], turns[foreign])
            pairs |= {(min(first, second), max(first, second)) for second in elected}
    return sorted(pairs)


def _elect(owners: np.ndarray, turns: np.ndarray) -> list[int]:
    """Votes add up only where they agree on the turn, which those of look-alikes seldom do."""
    bins = (turns * ANGLE_BINS // 360).astype(int)
    ballots = owners * ANGLE_BINS + np.stack([bins, bins + 1]) % ANGLE_BINS
    choices, votes = np.unique(ballots, return_counts=True)
    ranked = choices[np.argsort(-votes, kind="stable")[: (votes >= MIN_VOTES).sum()]] // ANGLE_BINS
    return list(dict.fromkeys(ranked.tolist()))[:CANDIDATES]


def rooted(descriptors: np.ndarray) -> np.ndarray:
    """RootSIFT, in which one strong edge does not swamp the distance."""
    return np.sqrt(descriptors, dtype=np.float32)


def mirrored(descriptors: np.ndarray) -> np.ndarray:
    """The descriptors of the mirrored image. Each is 4 × 4 cells of 8 directions."""
    return descriptors.reshape(-1, 4, 4, 8)[:, ::-1, :, -np.arange(8)].reshape(-1, 128)
