"""Where the grains of a scene lie. A point is x + iy."""

import cmath

import numpy as np

from pollensynth.synthesis.backgrounds import CLEARANCE_STEP
from pollensynth.synthesis.sprites import BEARINGS, DIRECTIONS, PER_RADIAN

CANDIDATES = 24  # places tried for a grain
TOUCHING = (0.9, 1.02)  # distance between two neighbours' centres, over the sum of their radii
OVERLAPPING = (0.65, 0.9)
OVERLAP_SHARE = 0.1
_OPPOSITE = np.arange(BEARINGS) - BEARINGS // 2


class Layout:
    """Places up to `most` grains one by one, from their radii: alone, or touching in chains and clumps."""

    overlap_share = OVERLAP_SHARE

    def __init__(self, side: int, clearance: np.ndarray, most: int, rng: np.random.Generator) -> None:
        self.side, self.clearance, self.rng = side, clearance, rng
        self.compactness = rng.random()
        self.centres, self.radii = np.empty(most, complex), np.empty((most, BEARINGS))
        self.reaches = np.empty(most)  # the largest radius of each
        self.count = self.cluster_start = 0

    def place(self, radii: np.ndarray, clustering: float, insist: bool = True) -> complex | None:
        """The centre for a grain with these radii, or None if the scene has no room for it.

        `clustering` is the chance that it is laid against those before it. With `insist` it overlaps
        others rather than find no room.
        """
        overlaps, gap, joins, compact = self.rng.random(4).tolist()
        low, high = OVERLAPPING if overlaps < self.overlap_share else TOUCHING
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
            self.reaches[self.count] = radii.max()
            self.count += 1
        return centre

    def _around_cluster(self, facing: np.ndarray, spacing: float, compact: float) -> np.ndarray:
        centres, radii = (each[self.cluster_start : self.count] for each in (self.centres, self.radii))
        anchors, bearings = np.divmod((self.rng.random(CANDIDATES) * radii.size).astype(int), BEARINGS)
        apart = self._apart(radii[anchors, bearings], facing[bearings], spacing)
        spots = centres[anchors] + apart * DIRECTIONS[bearings]
        if compact > self.compactness:
            return spots
        return spots[np.abs(spots - centres.sum() / len(centres)).argsort(kind="stable")]

    def _apart[Radii: (float, np.ndarray)](self, first: Radii, second: Radii, spacing: float) -> Radii:
        """The distance between the centres of two neighbours with these radii."""
        return spacing * (first + second)

    def _anywhere(self, tries: int) -> np.ndarray:
        return (self.rng.random(2 * tries) * (self.side - 1)).view(complex)

    def _first_free(self, spots: np.ndarray, facing: np.ndarray, spacing: float) -> complex | None:
        """The first that is no nearer than `spacing` to any grain, in the frame, and in the light."""
        reach, last = float(facing.max()), self.side - 1
        room, centres = min(reach + CLEARANCE_STEP, self.side / 2), self.centres[: self.count]
        bounds = self.reaches[: self.count] + reach
        for spot in spots.tolist():
            x, y = spot.real, spot.imag
            in_frame = 0 <= x <= last and 0 <= y <= last
            if in_frame and self.clearance[int(y) // CLEARANCE_STEP, int(x) // CLEARANCE_STEP] >= room:
                near = (np.abs(centres - spot) < bounds).nonzero()[0].tolist()
                if all(self._is_clear_of(other, spot, facing, spacing) for other in near):
                    return spot
        return None

    def _is_clear_of(self, other: int, spot: complex, facing: np.ndarray, spacing: float) -> bool:
        distance, angle = cmath.polar(spot - self.centres.item(other))
        bearing = round(angle * PER_RADIAN)
        return distance >= 0.97 * self._apart(self.radii.item(other, bearing), facing.item(bearing), spacing)


class Heap(Layout):
    """In some heaps most grains overlap, by up to a third of the smaller one's width."""

    def __init__(self, side: int, clearance: np.ndarray, most: int, rng: np.random.Generator) -> None:
        super().__init__(side, clearance, most, rng)
        self.overlap_share = rng.uniform(0.3, 0.9) if rng.random() < 0.25 else OVERLAP_SHARE / 2

    def _apart[Radii: (float, np.ndarray)](self, first: Radii, second: Radii, spacing: float) -> Radii:
        return spacing * (first + second) + (1 - spacing) * abs(first - second)
