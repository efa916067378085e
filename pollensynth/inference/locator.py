"""The locator: a network that finds grains, tile by tile."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from pollensynth.boxes import box_areas, resize_boxes
from pollensynth.images import size_of
from pollensynth.inference.blank_tiles import Filter, box_sums, busy_mask, to_points, windows_to_scan
from pollensynth.inference.collage import Collage, busy_boxes, collages, cutting
from pollensynth.inference.detections import Detections, join, no_detections
from pollensynth.inference.engines import Engine, batch_size
from pollensynth.inference.lettering import are_letters
from pollensynth.inference.merge import EDGE_PX, best_rows, merge_tiles
from pollensynth.inference.run import LocatorCard
from pollensynth.tiling import BLACK_LEVEL, Window, cheapest_side, window_around, window_size

WIDEST = 5  # of a wide tile's side, in the network's input sizes


class Tiled(NamedTuple):
    collage: Collage  # at the locator's scale
    windows: list[Window]  # the tiles to look at
    overlap: float


class Locator:
    def __init__(self, card: LocatorCard, engine: Engine) -> None:
        self.card, self.engine = card, engine
        self.tile, self.batch = card.input_size, engine.batch
        # Those that a tile may have. A GPU chooses its kernels anew for each, so it gets fewer.
        step = max(self.tile // 64 * 32, 32) if engine.device.type == "cpu" and engine.threaded else self.tile
        self.sides = range(self.tile, self.tile * (WIDEST if engine.takes_wide_tiles else 1) + 1, step)

    def tiled(
        self, pixels: np.ndarray, skip_blank: bool, trained: Filter | None = None, many_views: bool = False
    ) -> list[Tiled]:
        """The cheapest way to see every busy part of an image.

        With `many_views`, tiles are small and overlap by up to a half, which the locator's names gain from.
        """
        size, busy = size_of(pixels), busy_mask(pixels, self.card.grain_px, skip_blank, trained)

        def in_place(box: np.ndarray) -> Tiled:
            x0, y0, x1, y1 = window_around(resize_boxes(box, size, size_of(busy)), size_of(busy))
            return self._cheapest(cutting(pixels, box), busy[y0:y1, x0:x1], bool(trained), many_views)

        whole = [in_place(np.array([0, 0, *size]))]
        if many_views or trained or busy.all():
            return whole
        boxes = busy_boxes(busy, size, self.card.grain_px)
        fit = (boxes[:, 2:] - boxes[:, :2]).max(axis=1) <= self.sides[-1]
        laid_out = [
            Tiled(each, [(0, 0, *size_of(each.pixels))], 0)
            for each in collages(pixels, boxes[fit], self.sides)
        ]
        return min(whole, [*laid_out, *map(in_place, boxes[~fit])], key=lambda way: sum(map(self._cost, way)))

    def _cheapest(self, part: Collage, busy: np.ndarray, is_filtered: bool, many_views: bool) -> Tiled:
        """Small tiles overlap by half, and wide ones hardly, but small ones skip more of a blank slide."""
        size, whole_grain = size_of(part.pixels), self.card.largest_grain_px + 2 * EDGE_PX

        def with_tiles(side: int | tuple[int, int], overlap: float) -> Tiled:
            mask = busy if is_filtered else to_points(busy, overlap * busy.shape[1] / size[0])
            return Tiled(part, windows_to_scan(part.pixels, side, overlap, mask), overlap)

        narrow = with_tiles(self.tile, min(whole_grain, self.tile / 2))
        if many_views or len(self.sides) == 1:
            return narrow
        overlap = min(whole_grain, self.tile)
        across, down = (cheapest_side(length, self.sides[1:], overlap) for length in size)
        return min(narrow, with_tiles((across, down), overlap), key=self._cost)

    def _cost(self, part: Tiled) -> int:
        """In the network's pixels."""
        return sum(math.prod(self._padded(window_size(window))) for window in part.windows)

    def _padded(self, size: tuple[int, int]) -> tuple[int, int]:
        step = self.sides.step
        width, height = (self.tile + math.ceil(max(side - self.tile, 0) / step) * step for side in size)
        return width, height

    def locate(self, images: Iterable[list[Tiled]]) -> Iterator[Detections]:
        """The grains in each image. A GPU needs the tiles of several small images to fill a batch."""
        waiting, cost = [], 0
        for image in images:
            waiting.append(image)
            # A blank image has no tiles, and takes memory all the same.
            cost += sum(map(self._cost, image)) or self.batch * self.tile**2
            if cost >= self.batch * self.tile**2:
                yield from self._locate_together(waiting)
                waiting, cost = [], 0
        yield from self._locate_together(waiting)

    def _locate_together(self, images: list[list[Tiled]]) -> Iterator[Detections]:
        parts = [part for image in images for part in image]
        found = self.detect_tiles(
            [collage.pixels[y0:y1, x0:x1] for collage, windows, _ in parts for x0, y0, x1, y1 in windows]
        )
        for image in images:
            merged = [
                collage.in_image(
                    merge_tiles([next(found) for _ in windows], windows, size_of(collage.pixels), overlap)
                )
                for collage, windows, overlap in image
                if windows
            ]
            whole = join(merged) if merged else no_detections(len(self.card.outputs))
            yield self.by_class(whole[np.argsort(-whole.scores, kind="stable")])

    def by_class(self, found: Detections) -> Detections:
        """From a column for each of the network's outputs. One beyond the classes is the objectness."""
        if self.card.outputs == self.card.class_names:
            return found
        return Detections(found.boxes, found.probabilities[:, :-1], found.probabilities[:, -1])

    def detect_tiles(self, tiles: list[np.ndarray]) -> Iterator[Detections]:
        """The grains in each tile, which is padded with black to a size that the network takes.

        Their probabilities are the network's outputs.
        """
        for (width, height), group in groupby(tiles, lambda tile: self._padded(size_of(tile))):
            alike, most = list(group), batch_size(self.engine.device.type, width * height)
            for start in range(0, len(alike), most):
                chunk = alike[start : start + most]
                batch = np.zeros((len(chunk), height, width, 3), np.uint8)
                for slot, tile in zip(batch, chunk, strict=True):
                    slot[: tile.shape[0], : tile.shape[1]] = tile
                candidates = self.engine(batch)
                owners, boxes, scores = (each.cpu().numpy() for each in candidates)
                for index, tile in enumerate(chunk):
                    own = np.flatnonzero(owners == index)
                    kept = own[best_rows(boxes[own], scores[own].max(axis=1))]
                    kept = kept[~are_letters(tile, boxes[kept])]
                    yield _in_the_light(Detections(boxes[kept], scores[kept]), tile)


def _in_the_light(found: Detections, tile: np.ndarray) -> Detections:
    """Without the boxes that are nine tenths black."""
    boxes = np.clip(found.boxes, 0, size_of(tile) * 2).astype(int)
    return found[box_sums((tile > BLACK_LEVEL).view(np.uint8), boxes).mean(axis=1) > 0.1 * box_areas(boxes)]
