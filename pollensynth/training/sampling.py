"""How often each grain has a window aimed at it."""

import numpy as np

from pollensynth.training.config import TrainConfig
from pollensynth.training.examples import CROWD, Examples


def grain_weights(examples: Examples, config: TrainConfig) -> np.ndarray:
    """One for each box of each image, in order."""
    items = examples.items
    lengths = [len(item.classes) for item in items]
    classes = np.concatenate([item.classes for item in items])
    _, kinds, counts = np.unique(classes, return_inverse=True, return_counts=True)
    # Real grains take a larger share of their class's windows, and leave that class's total as it is.
    weights = np.repeat([1 if item.synthetic else config.real_weight for item in items], lengths).astype(
        float
    )
    weights *= (counts ** (1 - config.balance) / np.bincount(kinds, weights))[kinds]
    return weights * np.repeat(repeat_factors(examples, config.repeat_below), lengths) * (classes != CROWD)


def repeat_factors(examples: Examples, threshold: float) -> np.ndarray:
    """Each image counts as often as its rarest class asks (Gupta et al. 2019)."""
    by_class = np.sqrt(threshold * len(examples.items) / np.maximum(examples.class_images, 1))
    return np.array([by_class[item.classes[item.classes != CROWD]].max(initial=1) for item in examples.items])
