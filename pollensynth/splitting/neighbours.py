"""The index that proposes pairs, so that no stage compares all of them."""

import cv2
import numpy as np

_KD_FOREST: dict[str, bool | int | float | str] = {"algorithm": 1, "trees": 2}
_LEAVES_VISITED = 32


class NeighbourIndex:
    """Approximate nearest neighbours among float32 rows. The same rows always give the same answers."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows  # FLANN reads them in place
        cv2.setRNGSeed(0)
        self._index = cv2.flann.Index(rows, _KD_FOREST)

    def nearest(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Row numbers and distances, nearest first, each of shape (len(queries), at most count)."""
        rows, squares = self._index.knnSearch(
            queries, min(count, len(self._rows)), params={"checks": _LEAVES_VISITED}
        )
        return rows, np.sqrt(squares)
