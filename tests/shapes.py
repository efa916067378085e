"""Grains whose true outline is known."""

import cv2
import numpy as np
from PIL import Image

SLIDE = (200, 205, 190)
PINK = (0.85, 0.35, 0.65)


def blob(size, centre, radius, outline=lambda angle: 1, stretch=1):
    """A bool mask of (width, height)."""
    y, x = np.mgrid[: size[1], : size[0]]
    position = (x - centre[0]) / stretch + 1j * (y - centre[1])
    return np.abs(position) <= radius * outline(np.angle(position))


def photograph(masks, transmittance=PINK, slide=SLIDE, seed=0):
    """Bright-field pixels. Each grain has a darker wall."""
    light = np.ones((*masks[0].shape, 3), np.float32) * slide
    for mask in masks:
        light[mask] *= transmittance
        light[mask & (cv2.erode(mask.astype(np.uint8), np.ones((5, 5))) == 0)] *= 0.75
    noise = np.random.default_rng(seed).normal(0, 1.5, light.shape)
    return np.clip(cv2.GaussianBlur(light, (0, 0), 0.7) + noise, 0, 255).astype(np.uint8)


def box_of(mask):
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return [x, y, x + width, y + height]


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
