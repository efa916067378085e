"""Changes of colour and focus. Geometry is in windows.py, since it moves the boxes."""

import cv2
import numpy as np

from pollensynth.training.config import Augmentation

_LEVELS = np.arange(256) / 255
_GREY = np.full((3, 3), 1 / 3)
_HUE_AXIS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)


def shift_colour(pixels: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Another stain, lamp and camera: hue, saturation, contrast, white balance and exposure."""
    if not strength:
        return pixels
    hue, saturation, contrast, exposure = rng.normal(0, strength, 4) * (0.12, 0.25, 0.2, 0.15)
    chroma = np.cos(hue) * (np.eye(3) - _GREY) + np.sin(hue) * _HUE_AXIS
    balance = rng.lognormal(0, 0.04 * strength, (3, 1))
    pixels = cv2.transform(pixels, balance * (_GREY + np.exp(saturation) * chroma))
    # Contrast turns about a typical slide's brightness, so that it does not also change the exposure.
    curve = 255 * 0.65 * np.exp(exposure) * (_LEVELS / 0.65) ** np.exp(contrast)
    return cv2.LUT(pixels, np.minimum(curve + 0.5, 255).astype(np.uint8))


def augment_pixels(pixels: np.ndarray, augment: Augmentation, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < augment.blur:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.3, 1))
    return shift_colour(pixels, augment.colour, rng)
