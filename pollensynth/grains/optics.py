"""Transmittance: how a grain changes the light that reaches the camera. The bare slide is 1 in any light.

In bright field a grain filters the light, and its transmittance is the ratio of a pixel to the illumination.
In dark field it scatters light into the camera. The same array then holds one plus the light that it adds,
as a share of white. In reflected light it hides a lit ground and outshines it, up to glints of pure white.
The array then holds one plus the share of the way from the ground's colour to white.
"""

import cv2
import numpy as np

from pollensynth.recipe import Light

UNITY = 128  # a transmittance of 1, as a byte
DARK_FIELD_LEVEL = 40  # an illumination whose brightest channel is below this is a dark field
_LEAST_HEADROOM = 32  # grey levels between a reflecting ground and white, so that noise stays noise
_OPPONENTS = np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]]) / [[3], [1], [3**0.5]]  # grey, and two axes of hue


def transmittance_of(pixels: np.ndarray, illumination: np.ndarray, light: Light) -> np.ndarray:
    """float32 of the shape of `pixels`, always above 0."""
    if light == "bright-field":
        lamp = illumination + np.float32(2)
        if lamp.ndim == 1:  # NumPy is slow to broadcast along an axis as short as the channels'
            lamp = np.tile(lamp, (pixels.shape[1], 1))
        return (pixels + np.float32(2)) / lamp
    added = pixels.astype(np.float32) - illumination
    if light == "dark-field":
        return 1 + np.maximum(added, 0) / 255
    return np.maximum(1 + added / np.maximum(255 - illumination, _LEAST_HEADROOM), 0.05)


def faded(transmittance: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Itself where the float32 plane `weight` is 1, and bare slide where that is 0."""
    return 1 + (transmittance - 1) * cv2.cvtColor(weight, cv2.COLOR_GRAY2RGB)


def shine(under: np.ndarray, transmittance: np.ndarray, light: Light) -> None:
    """The inverse, in place: put a transmittance in bytes onto the pixels `under` it."""
    if light == "bright-field":
        cv2.multiply(under, transmittance, dst=under, scale=1 / UNITY)
    elif light == "dark-field":
        cv2.addWeighted(under, 1, transmittance, 255 / UNITY, -255, dst=under)
    elif under.size:
        headroom = np.maximum(255 - under, _LEAST_HEADROOM)
        added = cv2.multiply(transmittance.astype(np.int16) - UNITY, headroom, None, 1 / UNITY, cv2.CV_16S)
        under[:] = cv2.add(under, added, dtype=cv2.CV_8U)


def contrast_of(transmittance: np.ndarray) -> np.ndarray:
    """How far each pixel is from the bare slide, in units of optical density. Shape (height, width)."""
    grey, *hue = cv2.split(cv2.transform(cv2.log(transmittance), _OPPONENTS))
    # Colour marks a grain more surely than shade does, and the bright diffraction ring lies outside it.
    return cv2.magnitude(np.minimum(grey, 0.4 * grey), cv2.magnitude(*hue))
