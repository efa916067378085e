"""Resizing, blending and quantiles for thousands of images, where the general routines cost far more."""

import cv2
import numpy as np

from pollensynth.images import scaled_size, size_of


def resample(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to (width, height) in linear steps of at most a half, which alias little."""
    while min(pixels.shape[1] / size[0], pixels.shape[0] / size[1]) >= 2:
        pixels = cv2.resize(pixels, ((pixels.shape[1] + 1) // 2, (pixels.shape[0] + 1) // 2))
    return pixels if size == size_of(pixels) else cv2.resize(pixels, size)


def resample_to_fit(pixels: np.ndarray, longer_side: int, enlarge: bool = False) -> np.ndarray:
    scale = longer_side / max(pixels.shape[:2])
    return resample(pixels, scaled_size(size_of(pixels), scale)) if enlarge or scale < 1 else pixels


def blend(first: np.ndarray, second: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Of two images in bytes, with the first one's share as a plane of bytes."""
    shares = cv2.merge([share] * first.shape[2])
    above, below = cv2.subtract(first, second), cv2.subtract(second, first)
    above, below = (cv2.multiply(each, shares, each, 1 / 255) for each in (above, below))
    return cv2.subtract(cv2.add(second, above, above), below, above)


def quantile(values: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    """Along the first axis, as the nearest of the values themselves."""
    return np.sort(values, axis=0)[np.rint(np.multiply(share, len(values) - 1)).astype(int)]
