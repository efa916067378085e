"""Where the grains of a scene lie: alone, or touching in chains and clumps."""

import numpy as np

from pollensynth.synthesis.plates import CLEARANCE_STEP
from pollensynth.synthesis.sprites import BEARINGS

CANDIDATES = 24
TOUCHING = (0.9, 1.02)  # distance between two neighbours' centres, over the sum of their radii
OVERLAPPING = (0.65, 0.9)
OVERLAP_SHARE = 0.1
_HALF_TURN = BEARINGS // 2


class Layout:
    """Places grains one by one, from their radii alone."""

    def __init__(self, side: int, clearance: np.ndarray, rng: np.random.Generator) -> None:
        self.side, self.clearance, self.rng = side, clearance, rng
        self.compactness = rng.random()
        self.centres = np.empty((0, 2))
        self.radii = np.empty((0, BEARINGS))
        self.cluster_start = 0

    def place(self, radii: np.ndarray, clustering: float, insist: bool = True) -> np.ndarray | None:
        """The centre for a grain with these radii, or None if the scene has no room for it.

        `clustering` is the chance that it is laid against those before it. With `insist` it overlaps
        others rather than find no room.
        """
        spacing = self.rng.uniform(*(OVERLAPPING if self.rng.random() < OVERLAP_SHARE else TOUCHING))
        centre = None
        if len(self.centres) and self.rng.random() < clustering:
            centre = self._join_cluster(radii, spacing)
        alone = centre is None
        if alone:
            centre = self._anywhere(radii, spacing, CANDIDATES // 3)
        if centre is None and insist:
            centre = self._anywhere(radii, OVERLAPPING[0], 20 * CANDIDATES)
        if centre is not None:
            self.cluster_start = len(self.centres) if alone else self.cluster_start
            self.centres, self.radii = np.vstack([self.centres, centre]), np.vstack([self.radii, radii])
        return centre

    def _join_cluster(self, radii: np.ndarray, spacing: float) -> np.ndarray | None:
        anchors = self.rng.integers(self.cluster_start, len(self.centres), CANDIDATES)
        bearings = self.rng.integers(BEARINGS, size=CANDIDATES)
        distances = spacing * (self.radii[anchors, bearings] + radii[bearings - _HALF_TURN])
        offsets = distances * np.exp(2j * np.pi * bearings / BEARINGS)
        spots = self._free(
            self.centres[anchors] + np.column_stack([offsets.real, offsets.imag]), radii, spacing
        )
        if not len(spots):
            return None
        if self.rng.random() > self.compactness:
            return spots[0]
        middle = self.centres[self.cluster_start :].mean(axis=0)
        return spots[((spots - middle) ** 2).sum(axis=1).argmin()]

    def _anywhere(self, radii: np.ndarray, spacing: float, tries: int) -> np.ndarray | None:
        spots = self._free(self.rng.uniform(0, self.side - 1, (tries, 2)), radii, spacing)
        return spots[0] if len(spots) else None

    def _free(self, spots: np.ndarray, radii: np.ndarray, spacing: float) -> np.ndarray:
        """The spots that are in the frame, in the light, and no nearer than `spacing` to any grain."""
        spots = spots[((spots >= 0) & (spots <= self.side - 1)).all(axis=1)]
        x, y = (spots // CLEARANCE_STEP).astype(int).T
        spots = spots[self.clearance[y, x] >= min(radii.max() + CLEARANCE_STEP, self.side / 2)]
        dx, dy = spots[:, :1] - self.centres[:, 0], spots[:, 1:] - self.centres[:, 1]
        bearings = np.round(np.arctan2(dy, dx) * BEARINGS / (2 * np.pi)).astype(int)
        touching = self.radii[np.arange(len(self.radii)), bearings] + radii[bearings - _HALF_TURN]
        return spots[(np.hypot(dx, dy) >= 0.97 * spacing * touching).all(axis=1)]
