"""What a detector finds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Detections:
    """One row for each grain, whatever its class."""

    boxes: np.ndarray  # (n, 4) as x0, y0, x1, y1
    class_scores: np.ndarray  # (n, classes)

    @property
    def scores(self) -> np.ndarray:
        return self.class_scores.max(axis=1)

    @property
    def grain_scores(self) -> np.ndarray:
        """Between the best class's score and the sum: a grain that two classes share still counts as sure."""
        return np.linalg.norm(self.class_scores, ord=3, axis=1).clip(max=1)

    @property
    def classes(self) -> np.ndarray:
        return self.class_scores.argmax(axis=1)

    def __getitem__(self, rows: np.ndarray) -> "Detections":
        return Detections(self.boxes[rows], self.class_scores[rows])


def no_detections(classes: int) -> Detections:
    return Detections(np.zeros((0, 4)), np.zeros((0, classes), np.float32))


def join(parts: Sequence[Detections]) -> Detections:
    return Detections(
        np.vstack([part.boxes for part in parts]), np.vstack([part.class_scores for part in parts])
    )
