"""Where the grains of a scene lie: alone, or touching in chains and clumps. A point is x + iy."""

import numpy as np

from pollensynth.synthesis.plates import CLEARANCE_STEP
from pollensynth.synthesis.sprites import BEARINGS, DIRECTIONS, bearings_of

CANDIDATES = 24
TOUCHING = (0.9, 1.02)  # distance between two neighbours' centres, over the sum of their radii
OVERLAPPING = (0.65, 0.9)
OVERLAP_SHARE = 0.1
_HALF_TURN = BEARINGS // 2
_OPPOSITE = np.arange(BEARINGS) - _HALF_TURN


class Layout:
    """Places up to `most` grains one by one, from their radii alone."""

    def __init__(self, side: int, clearance: np.ndarray, most: int, rng: np.random.Generator) -> None:
        self.side, self.clearance, self.rng = side, clearance, rng
        self.compactness = rng.random()
        self.centres, self.radii = np.empty(most, complex), np.empty((most, BEARINGS))
        self.rows = np.arange(most) * BEARINGS
        self.count = self.cluster_start = 0

    def place(self, radii: np.ndarray, clustering: float, insist: bool = True) -> complex | None:
        """The centre for a grain with these radii, or None if the scene has no room for it.

        `clustering` is the chance that it is laid against those before it. With `insist` it overlaps
        others rather than find no room.
        """
        overlaps, gap, joins, compact = self.rng.random(4).tolist()
        low, high = OVERLAPPING if overlaps < OVERLAP_SHARE else TOUCHING
        spacing, facing, centre = low + gap * (high - low), radii[_OPPOSITE], None
        if self.count and joins < clustering:
            centre = self._first_free(self._around_cluster(facing, spacing, compact), facing, spacing)
        alone = centre is None
        if alone:
            centre = self._first_free(self._anywhere(CANDIDATES // 3), facing, spacing)
        if centre is None and insist:
            centre = self._first_free(self._anywhere(20 * CANDIDATES), facing, OVERLAPPING[0])
        if centre is not None:
            self.cluster_start = self.count if alone else self.cluster_start
            self.centres[self.count], self.radii[self.count] = centre, radii
            self.count += 1
        return centre

    def _around_cluster(self, facing: np.ndarray, spacing: float, compact: float) -> np.ndarray:
        centres, radii = (each[self.cluster_start : self.count] for each in (self.centres, self.radii))
        anchors, bearings = np.divmod((self.rng.random(CANDIDATES) * radii.size).astype(int), BEARINGS)
        spots = (
            centres[anchors] + spacing * (radii[anchors, bearings] + facing[bearings]) * DIRECTIONS[bearings]
        )
        if compact > self.compactness:
            return spots
        return spots[np.abs(spots - centres.sum() / len(centres)).argsort(kind="stable")]

    def _anywhere(self, tries: int) -> np.ndarray:
        return (self.rng.random(2 * tries) * (self.side - 1)).view(complex)

    def _first_free(self, spots: np.ndarray, facing: np.ndarray, spacing: float) -> complex | None:
        """The first that is no nearer than `spacing` to any grain, in the frame, and in the light."""
        offsets = spots[:, None] - self.centres[: self.count]
        bearings = bearings_of(offsets)
        touching = self.radii.take(self.rows[: self.count] + bearings) + facing[bearings]
        room, last = min(facing.max() + CLEARANCE_STEP, self.side / 2), self.side - 1
        for spot in spots[(np.abs(offsets) >= 0.97 * spacing * touching).all(axis=1)].tolist():
            x, y = spot.real, spot.imag
            in_frame = 0 <= x <= last and 0 <= y <= last
            if in_frame and self.clearance[int(y) // CLEARANCE_STEP, int(x) // CLEARANCE_STEP] >= room:
                return spot
        return None
