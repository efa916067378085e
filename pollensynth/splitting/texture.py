"""Fine texture: what two pictures of one thing share, and two look-alikes do not."""

import cv2
import numpy as np


def blurred(grey: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(grey.astype(np.float32, copy=False), (0, 0), sigma)


def texture_agreement(first: np.ndarray, second: np.ndarray, where: np.ndarray) -> float:
    """The median local correlation of two aligned grey images, in which a few strong edges count little."""
    a, b = (blurred(grey, 0.6) - blurred(grey, 1) for grey in (first, second))
    local = blurred(a * b, 3) / np.sqrt(blurred(a * a, 3) * blurred(b * b, 3) + 1e-6)
    return float(np.median(local[where])) if where.any() else 0
