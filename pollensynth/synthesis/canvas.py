"""A scene while it is drawn, which keeps track of what hides each grain."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import orjson

from pollensynth.boxes import MIN_VISIBLE_SHARE
from pollensynth.formats.annotations import Region
from pollensynth.formats.masks import mask_polygons
from pollensynth.synthesis.drawn_pollen import DrawnObject
from pollensynth.synthesis.drawn_taxa import Lighting
from pollensynth.synthesis.picture import Instance

OPAQUE = 0.15  # the transmittance below which a thing hides what it overlaps
BURYING_SHADE, BURYING_GLOW = 0.33, 110  # the share of the light that dirt leaves, and grey levels it adds
MIN_UNCOVERED = 0.5  # of a grain's part in the frame
MIN_CONTRAST = 4.0  # root mean square, in grey levels, between a grain and its slide
_TOP = np.iinfo(np.int16).max


class Look(NamedTuple):
    """What the slide, the dirt and the camera of a varied scene have in common."""

    lighting: Lighting
    grain_px: float  # of its typical grain
    true_colour: bool  # whether stains must stay recognisable, as they tell the classes apart


class Grain(NamedTuple):
    """A grain where it lies."""

    mask: np.ndarray  # uint8, with its top left corner at x, y
    x: int
    y: int
    label: str
    box_margin: float  # added to each side of its box, as a share of its size
    origin: str
    group: str

    def instance(self, side: int) -> list[Instance]:
        """One, measured on the pixels as they were pasted, or none if it is out of the frame."""
        mask, (x0, y0, x1, y1) = framed_mask(self.mask, self.x, self.y, side)
        if not mask.size:
            return []
        margin = self.box_margin * math.sqrt(cv2.countNonZero(self.mask) * 4 / math.pi)
        box = max(x0 - margin, 0), max(y0 - margin, 0), min(x1 + margin, side), min(y1 + margin, side)
        outline = orjson.dumps(mask_polygons(mask, x0, y0), option=orjson.OPT_SERIALIZE_NUMPY).decode()
        return [Instance(Region(self.label, box), cv2.countNonZero(mask), self.origin, self.group, outline)]


def in_frame(patch: np.ndarray, x: int, y: int, side: int) -> tuple[np.ndarray, int, int]:
    """The part of a patch at `x`, `y` that is in the frame, and that part's corner."""
    return patch[max(-y, 0) : max(side - y, 0), max(-x, 0) : max(side - x, 0)], max(x, 0), max(y, 0)


def overlap(frame: np.ndarray, patch: np.ndarray, x: int, y: int) -> tuple[np.ndarray, np.ndarray]:
    """Views of the same pixels in a frame and in a patch at `x`, `y`."""
    left, top = max(-x, 0), max(-y, 0)
    under = frame[y + top : max(y + len(patch), 0), x + left : max(x + patch.shape[1], 0)]
    return under, patch[top : top + len(under), left : left + under.shape[1]]


def framed_mask(mask: np.ndarray, x: int, y: int, side: int) -> tuple[np.ndarray, tuple[int, int, int, int]]:
    """The part in the frame, cut to its box and empty if there is none, and that box."""
    mask, x, y = in_frame(mask, x, y, side)
    left, top, width, height = cv2.boundingRect(mask)
    box = x + left, y + top, x + left + width, y + top + height
    return mask[top : top + height, left : left + width], box


class Canvas:
    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels, self.side = pixels, len(pixels)
        self.bare: np.ndarray | None = None  # the same scene without its grains, once `keep_bare` is called
        self.grains: list[Grain] = []
        self.debris: list[Region] = []
        self.cover = np.zeros(pixels.shape[:2], np.int16)  # the number of the topmost opaque grain, or _TOP

    def keep_bare(self) -> None:
        self.bare = self.pixels.copy()

    def add_grain(self, grain: Grain, drawn: DrawnObject) -> None:
        self.grains.append(grain)
        _composite(self.pixels, drawn.transmittance, drawn.light, grain.x, grain.y)
        self._hide(drawn.transmittance, grain.x, grain.y, len(self.grains))

    def add(
        self, transmittance: np.ndarray | None, light: np.ndarray | None, x: int, y: int, hides: bool = False
    ) -> None:
        """Something that is no grain. With `hides`, its opaque parts count against the grains there."""
        _composite(self.pixels, transmittance, light, x, y)
        if self.bare is not None:
            _composite(self.bare, transmittance, light, x, y)
        if hides and transmittance is not None:
            self._hide(transmittance, x, y, _TOP)

    def bury(self, clean: np.ndarray) -> None:
        """Grains are hidden where the dirt, in all its layers, has changed the `clean` slide this much."""
        assert self.bare is not None
        before, after = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in (clean, self.bare))
        shaded = after < cv2.convertScaleAbs(before, alpha=BURYING_SHADE)
        self.cover[shaded | (cv2.subtract(after, before) > BURYING_GLOW)] = _TOP

    def _hide(self, transmittance: np.ndarray, x: int, y: int, number: int) -> None:
        cover, part = overlap(self.cover, transmittance, x, y)
        if part.size:
            opaque = cv2.inRange(part, (0, 0, 0), (OPAQUE,) * 3) > 0
            np.maximum(cover, number, out=cover, where=opaque)

    def visible_grains(self, picture: np.ndarray, bare: np.ndarray, noise: float) -> list[Grain]:
        """Given the camera's pictures with and without the grains, and the noise that it will add."""
        visible = []
        for number, grain in enumerate(self.grains, 1):
            cover, mask = overlap(self.cover, grain.mask, grain.x, grain.y)
            shown = mask * (cover <= number)
            area, framed, whole = map(np.count_nonzero, (shown, mask, grain.mask))
            if area >= max(MIN_VISIBLE_SHARE * whole, MIN_UNCOVERED * framed, 1):
                own, slide = (overlap(each, grain.mask, grain.x, grain.y)[0] for each in (picture, bare))
                contrast = cv2.norm(own, slide, cv2.NORM_L2, shown) / math.sqrt(3 * area)
                clutter = float(cv2.meanStdDev(slide, mask=shown)[1].mean())
                if contrast >= max(MIN_CONTRAST, 0.7 * noise) + 0.45 * clutter:
                    visible.append(grain)
        return visible


def _composite(
    scene: np.ndarray, transmittance: np.ndarray | None, light: np.ndarray | None, x: int, y: int
) -> None:
    if transmittance is not None:
        under, part = overlap(scene, transmittance, x, y)
        if part.size:
            cv2.multiply(under, part, dst=under, dtype=cv2.CV_8U)
    if light is not None:
        under, part = overlap(scene, light, x, y)
        if part.size:
            cv2.addWeighted(under, 1, part, 255, 0, dst=under, dtype=cv2.CV_8U)
