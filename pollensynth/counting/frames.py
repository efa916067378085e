"""What is counted in one piece: a photo, the planes of a z-stack, or a whole slide."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, Protocol

import cv2
import numpy as np
import tifffile

from pollensynth.counting.ndpi import ndpi_levels
from pollensynth.errors import UnreadableImage
from pollensynth.extras import import_extra
from pollensynth.images import read_mask, read_rgb, resize, size_of, to_8_bits
from pollensynth.tiling import Window, window_size

STRIP_PX = 256  # OpenSlide copies what it reads three times over, so it is asked for little at once
DRAFT_SHARE = 0.3  # a photo that is wanted smaller than this is decoded small, and is not kept
LEVEL_SLACK = 1.2  # training enlarges images by this much, so a level as much too coarse will do


@dataclass(frozen=True)
class Frame:
    name: str
    planes: tuple[tuple[Path, int], ...]  # each one's file and page
    size: tuple[int, int]
    um_per_px: float | None  # as the file states it
    is_slide: bool = False
    series: int | None = None  # of a slide that OpenSlide cannot read in full; its pages count from its first
    white: float | None = None  # the value that becomes 255, where there are more than 8 bits

    @property
    def path(self) -> Path:
        return self.planes[0][0]

    def moved(self, place: Callable[[Path], Path]) -> "Frame":
        """With each file where `place` puts it."""
        return replace(self, planes=tuple((place(path), page) for path, page in self.planes))


class Reader(Protocol):
    def read(self, window: Window, size: tuple[int, int], plane: int = 0) -> np.ndarray:
        """A window in the frame's own pixels, resized to `size`."""

    def transparent(self, window: Window, size: tuple[int, int]) -> np.ndarray | None:
        """Where the file itself says that there is no image, if it can."""


class PhotoReader:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.decode = lru_cache(maxsize=1)(lambda path, page: read_rgb(path, page=page, white=frame.white))
        self.opaque = lru_cache(maxsize=1)(lambda: read_mask(*frame.planes[0]))
        self.decoding = Lock()

    def read(self, window: Window, size: tuple[int, int], plane: int = 0) -> np.ndarray:
        path, page = self.frame.planes[plane]
        if window == (0, 0, *self.frame.size) and size[0] <= DRAFT_SHARE * window[2]:
            return read_rgb(path, size, page, self.frame.white)
        with self.decoding:
            pixels = self.decode(path, page)
        x0, y0, x1, y1 = window
        return resize(pixels[y0:y1, x0:x1], size)

    def transparent(self, window: Window, size: tuple[int, int]) -> np.ndarray | None:
        x0, y0, x1, y1 = window
        opaque = self.opaque()
        return None if opaque is None else resize(opaque[y0:y1, x0:x1].view(np.uint8), size) == 0


class SlideReader:
    """A pyramid, of which only the level that is needed is decoded. What was not scanned is black."""

    size: tuple[int, int]
    steps: Sequence[float]  # the width of each level's pixels, in those of the first

    def step(self, shrink: float) -> float:
        """Of the coarsest level that is fine enough."""
        return max((each for each in self.steps if each <= shrink * LEVEL_SLACK), default=self.steps[0])

    def read(self, window: Window, size: tuple[int, int], plane: int = 0) -> np.ndarray:
        raise NotImplementedError

    def transparent(self, window: Window, size: tuple[int, int]) -> np.ndarray | None:
        return None


class OpenSlideReader(SlideReader):
    """Coordinates start at the corner of the scanned part, as they do in QuPath."""

    def __init__(self, slide: Any) -> None:
        self.slide, self.steps = slide, slide.level_downsamples
        x, y, width, height = (
            int(slide.properties.get(f"openslide.bounds-{name}", default))
            for name, default in zip(("x", "y", "width", "height"), (0, 0, *slide.dimensions), strict=True)
        )
        self.corner, self.size = (x, y), (width, height)

    def read(self, window: Window, size: tuple[int, int], plane: int = 0) -> np.ndarray:
        return self._read(window, size, range(3))

    def transparent(self, window: Window, size: tuple[int, int]) -> np.ndarray | None:
        return self._read(window, size, [3]).reshape(size[::-1]) < 128

    def _read(self, window: Window, size: tuple[int, int], channels: Sequence[int]) -> np.ndarray:
        x0, y0, x1, _ = window
        step = self.step((x1 - x0) / size[0])
        # A corner between two of the level's pixels is interpolated, which takes three times as long.
        left, top = (round(each / step) for each in (self.corner[0] + x0, self.corner[1] + y0))
        width, height = window_size(window, 1 / step)
        pixels = np.empty((height, width, len(channels)), np.uint8)
        routes = [end for target, source in enumerate(channels) for end in (source, target)]
        for y in range(0, height, STRIP_PX):
            strip, corner = pixels[y : y + STRIP_PX], (round(left * step), round((top + y) * step))
            rgba = self.slide.read_region(corner, self.steps.index(step), size_of(strip))
            cv2.mixChannels([np.asarray(rgba)], [strip], routes)
        return resize(pixels, size)


class PyramidReader(SlideReader):
    """What OpenSlide does not see: an OME-TIFF's levels, which are sub-pages, and focal planes."""

    def __init__(self, frame: Frame, tiff: tifffile.TiffFile) -> None:
        self.frame, self.size = frame, frame.size
        if tiff.is_ndpi:
            first, levels = tiff.pages.first, ndpi_levels(tiff)
            widths, self.levels = [width for width, _ in levels], list(levels.values())
        else:
            zarr, series = import_extra("zarr", "slides"), tiff.series[frame.series or 0]
            first, widths = series.keyframe, [level.keyframe.imagewidth for level in series.levels]
            self.levels = [
                [zarr.open(level[page].aszarr(), mode="r") for _, page in frame.planes]  # type: ignore[union-attr]
                for level in series.levels
            ]
        self.axes, self.is_deep = first.axes, first.dtype != np.uint8
        self.steps = [frame.size[0] / width for width in widths]

    def read(self, window: Window, size: tuple[int, int], plane: int = 0) -> np.ndarray:
        values = self.values(window, size, plane)
        plain = not self.is_deep and values.ndim == 3
        return resize(
            np.ascontiguousarray(values) if plain else to_8_bits(values, self.frame.white or 255), size
        )

    def values(self, window: Window, size: tuple[int, int], plane: int = 0) -> np.ndarray:
        """As they are stored in the level that suits `size`."""
        step = self.step((window[2] - window[0]) / size[0])
        (left, top), (width, height) = (
            (int(each / step) for each in window[:2]),
            window_size(window, 1 / step),
        )
        parts = {"Y": slice(top, top + height), "X": slice(left, left + width), "S": slice(3)}
        try:
            values = self.levels[self.steps.index(step)][plane][tuple(parts[axis] for axis in self.axes)]
        except (OSError, RuntimeError, ValueError) as error:
            raise UnreadableImage(self.frame.path, f"not a readable slide ({error})") from None
        return np.moveaxis(values, 0, 2) if self.axes[0] == "S" else values


@contextmanager
def open_slide(path: Path) -> Iterator[OpenSlideReader]:
    openslide = import_extra("openslide", "slides")
    try:
        # It closes with its last reference. After an interrupt, a thread may still be reading it.
        yield OpenSlideReader(openslide.OpenSlide(path))
    except openslide.OpenSlideError as error:
        raise UnreadableImage(path, f"not a readable slide ({error})") from None


@contextmanager
def open_frame(frame: Frame) -> Iterator[Reader]:
    if frame.series is not None:
        with tifffile.TiffFile(frame.path) as tiff:
            yield PyramidReader(frame, tiff)
    elif frame.is_slide:
        with open_slide(frame.path) as reader:
            yield reader
    else:
        yield PhotoReader(frame)
