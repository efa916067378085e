"""Finding a frame's grains block by block, so that memory is bounded and a kill loses little."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from scipy.spatial import KDTree

from pollensynth.boxes import box_areas, box_centres, box_sizes, resize_boxes
from pollensynth.console import track
from pollensynth.counting.area_read import area_read, centred_inside
from pollensynth.counting.crops import crops_from
from pollensynth.counting.focus import sharpest_rows, sharpness
from pollensynth.counting.frames import Frame, Reader, SlideReader, open_frame
from pollensynth.counting.overlaps import Sighting, grain_patches
from pollensynth.counting.pictures import OVERVIEW_PX
from pollensynth.counting.planes import merge_planes, one_box_each
from pollensynth.counting.shapes import measure
from pollensynth.counting.stored import Columns, columns_of, concatenate, detections_of, select
from pollensynth.digests import text_digest
from pollensynth.errors import UnreadableImage
from pollensynth.images import decode_jpeg, encode_jpeg, resize, scaled_size, size_of
from pollensynth.inference.detections import Detections, join
from pollensynth.inference.model import Model, Origin, open_stages
from pollensynth.inference.policy import Policy
from pollensynth.models.device import side_by_side
from pollensynth.parallel import parallel_map, read_ahead
from pollensynth.storage import write_atomically
from pollensynth.tiling import Window, grid, window_around, window_size

BLOCK_PX = 2560  # a core's side, at the network's scale
MOST_READ_PX = 4096  # and in the pixels that are decoded for it
SEAM_SLACK = 0.25  # in grain sizes: two blocks may place a grain's centre this far apart
NEAR_MISS = 0.3  # of the threshold for a grain: boxes down to this are kept for a person to look at
PART_OF_GRAIN = 0.6  # a near miss that shares this much of its own box or of a grain's shows that grain
GLANCE_GRAIN_PX, GLANCE_PX = 16, 400  # in a photo's picture, a grain and the longer side are at least so wide
_PARTS = "patches", "picture", "transparent"


class _Plane(NamedTuple):
    """What the locator found in one plane of a block, at the model's scale."""

    found: Detections
    patches: np.ndarray
    detail: np.ndarray
    pixels: np.ndarray | None  # of the middle plane alone


@dataclass(frozen=True)
class Block:
    """One block's grains, in the frame's pixels, and a small picture of it."""

    columns: Columns  # with `planes`, the one that each grain is sharpest in
    patches: np.ndarray  # a small grey picture of each grain, by which another photo's are known again
    picture: np.ndarray  # the bytes of a JPEG, as thousands of blocks may wait in the cache
    transparent: np.ndarray  # a packed bit for each of its pixels

    def save(self, path: Path) -> None:
        parts = self.columns | {name: getattr(self, name) for name in _PARTS}
        write_atomically(path, save({name: np.ascontiguousarray(part) for name, part in parts.items()}))

    @staticmethod
    def load(path: Path) -> "Block | None":
        try:
            parts = load_file(path)
            return Block(parts, *(parts.pop(name) for name in _PARTS))
        except (FileNotFoundError, SafetensorError):
            return None


@dataclass(frozen=True)
class Scan:
    """In the frame's own pixels."""

    columns: Columns  # of the grains
    inside: np.ndarray  # whether each grain's centre is in the area read
    read: np.ndarray  # a coarse mask of that area
    patches: np.ndarray
    near_misses: Columns
    glance: np.ndarray  # a small picture of the whole

    def stored(self, size: tuple[int, int]) -> Columns:
        inside = centred_inside(self.near_misses["boxes"], self.read, size)
        return concatenate([self.columns | {"inside": self.inside}, self.near_misses | {"inside": inside}])

    def sighting(self, frame: Frame, factor: float) -> Sighting:
        return Sighting(frame.size, factor, self.columns["boxes"], self.inside, self.read, self.patches)


@dataclass(frozen=True)
class Scanner:
    model: Model
    progress: Path  # the folder that finished blocks are kept in
    skip_blank: bool = True
    outlines: bool = True

    def scan(self, frame: Frame, factor: float) -> Scan:
        blocks = self._finished(frame, factor)
        return _assemble(frame, blocks, self.model.card.grain_px / factor, self.model.policy)

    def overview(self, frame: Frame, factor: float) -> np.ndarray:
        """The picture of a frame that has been scanned. A sample's are too many to keep in memory."""
        return _overview(frame.size, self._finished(frame, factor), _picture_scale(frame))

    def _finished(self, frame: Frame, factor: float) -> dict[Window, Block]:
        files = [
            (path.resolve(), page, path.stat().st_size, path.stat().st_mtime_ns)
            for path, page in frame.planes
        ]
        with open_frame(frame) as reader:
            step = reader.step(1 / factor) if isinstance(reader, SlideReader) else math.inf
            cores = grid(frame.size, min(BLOCK_PX / factor, MOST_READ_PX * step))
            paths = [
                self.progress / text_digest(files, frame.series, frame.white, factor, core) for core in cores
            ]
            blocks = {
                core: block for core, path in zip(cores, paths, strict=True) if (block := Block.load(path))
            }
            missing = {core: path for core, path in zip(cores, paths, strict=True) if core not in blocks}
            fresh = self._blocks(frame, reader, list(missing), factor)
            if frame.is_slide and missing:
                fresh = track(fresh, frame.name, len(missing))
            for block, (core, path) in zip(fresh, missing.items(), strict=True):
                block.save(path)
                blocks[core] = block
        return {core: blocks[core] for core in cores}

    def each[Result](self, work: Callable[[Frame], Result], factors: dict[Frame, float]) -> Iterator[Result]:
        """In order. Frames of one block each go side by side, as the blocks of a larger one do."""
        small = all(max(frame.size) * factor <= BLOCK_PX for frame, factor in factors.items())
        return side_by_side(work, list(factors)) if small and self.model.threaded else map(work, factors)

    def scan_on_cluster(self, factors: dict[Frame, float]) -> None:
        """Workers leave finished blocks in the shared cache. The count itself then meets any faults."""
        origin = replace(self.model.origin, run=self.model.origin.run.resolve())
        scan = partial(
            _scan_on_worker, origin, self.model.policy, self.progress, self.skip_blank, self.outlines
        )
        jobs = [(frame.moved(Path.resolve), factor) for frame, factor in factors.items()]
        list(parallel_map(scan, jobs, None, "Scanning"))

    def _blocks(self, frame: Frame, reader: Reader, cores: list[Window], factor: float) -> Iterator[Block]:
        model, card = self.model, self.model.card
        # A grain whose centre is in the core, or within the slack of it, is whole in the window.
        margin = (card.largest_grain_px * (0.5 + SEAM_SLACK)) / factor * np.repeat([-1, 1], 2)
        windows = [window_around(core + margin, frame.size) for core in cores]
        numbers = range(len(frame.planes))

        def read(job: tuple[Window, int]) -> np.ndarray:
            return reader.read(job[0], window_size(job[0], factor), job[1])

        def look(pixels: np.ndarray, number: int) -> _Plane:
            [found] = model.locate([pixels], self.skip_blank)
            found = found[model.policy.accepts(found.objectness / NEAR_MISS)]
            # A slide is a sample of its own, and has nothing to overlap.
            patches = grain_patches(pixels, found.boxes, 0 if frame.is_slide else card.grain_px)
            detail = sharpness(pixels, found.boxes) if frame.planes[1:] else np.zeros(0)
            return _Plane(found, patches, detail, pixels if number == len(numbers) // 2 else None)

        def finish(planes: list[_Plane], core: Window, window: Window) -> Block:
            block = _block(planes, frame, reader, core, window, card.grain_px / factor)
            is_grain = model.policy.accepts(block.columns["objectness"])
            crops = crops_from(reader, frame.size, block.columns)
            block.columns.update(columns_of(model.name(detections_of(block.columns), crops, is_grain)))
            if self.outlines:
                block.columns.update(measure(reader, frame.size, block.columns, is_grain))
            return block

        def alone(index: int) -> Block:
            planes = side_by_side(lambda number: look(read((windows[index], number)), number), numbers)
            return finish(list(planes), cores[index], windows[index])

        if model.threaded:
            return side_by_side(alone, range(len(cores)))
        images = read_ahead(read, product(windows, numbers))
        return (
            finish([look(next(images), number) for number in numbers], core, window)
            for core, window in zip(cores, windows, strict=True)
        )


def _scan_on_worker(
    origin: Origin,
    policy: Policy,
    progress: Path,
    skip_blank: bool,
    outlines: bool,
    scaled: tuple[Frame, float],
) -> None:
    with suppress(UnreadableImage):
        model = replace(_workers_model(origin, progress), policy=policy)
        Scanner(model, progress, skip_blank, outlines).scan(*scaled)


@lru_cache(maxsize=1)
def _workers_model(origin: Origin, _: Path) -> Model:
    """The folder of finished blocks changes with the weights, so it is part of the key."""
    return open_stages(origin)


def _picture_scale(frame: Frame, grain_px: float = 0) -> float:
    """A slide's picture is shown to people. A photo's only has to tell where its field of view is."""
    largest = min(1, OVERVIEW_PX / max(frame.size))
    if frame.is_slide:
        return largest
    return min(largest, max(GLANCE_GRAIN_PX / grain_px, GLANCE_PX / max(frame.size)))


def _place(core: Window, scale: float) -> Window:
    x0, y0, x1, y1 = (round(each * scale) for each in core)
    return x0, y0, x1, y1


def _block(
    planes: list[_Plane], frame: Frame, reader: Reader, core: Window, window: Window, grain_px: float
) -> Block:
    found, pixels = join([each.found for each in planes]), planes[len(planes) // 2].pixels
    assert pixels is not None
    numbers = np.repeat(np.arange(len(planes)), [len(each.found) for each in planes])
    patches, detail = np.concatenate([e.patches for e in planes]), np.concatenate([e.detail for e in planes])
    boxes = resize_boxes(found.boxes, size_of(pixels), window_size(window)) + window[:2] * 2
    centres, slack = box_centres(boxes), SEAM_SLACK * box_sizes(boxes)[:, None]
    near_core = ((centres >= core[:2] - slack) & (centres <= core[2:] + slack)).all(axis=1)
    own, objectness = merge_planes(found, numbers, len(planes))
    sharpest = sharpest_rows(found, own, detail) if planes[1:] else own
    own, sharpest, objectness = (each[near_core[own]] for each in (own, sharpest, objectness))
    box = resize_boxes(np.subtract(core, window[:2] * 2), window_size(window), size_of(pixels))
    x0, y0, x1, y1 = window_around(box, size_of(pixels))
    size = window_size(_place(core, _picture_scale(frame, grain_px)))
    picture = resize(pixels[y0:y1, x0:x1], size)
    # A slide is black where it is transparent, so most of its blocks need no second read.
    transparent = None if frame.is_slide and picture.all() else reader.transparent(core, size)
    return Block(
        select(columns_of(found) | {"planes": numbers}, sharpest)
        | {"boxes": boxes[own], "objectness": objectness},
        patches[sharpest],
        np.frombuffer(encode_jpeg(picture), np.uint8),
        np.packbits(np.zeros(size[::-1], bool) if transparent is None else transparent),
    )


def _assemble(frame: Frame, blocks: dict[Window, Block], grain_px: float, policy: Policy) -> Scan:
    size, scale = frame.size, _picture_scale(frame, grain_px)
    columns = concatenate([block.columns for block in blocks.values()])
    patches = np.concatenate([block.patches for block in blocks.values()])
    owners = np.repeat(np.arange(len(blocks)), [len(block.patches) for block in blocks.values()])
    kept, boxes = one_box_each(detections_of(columns), owners, SEAM_SLACK), columns["boxes"]
    accepted = policy.accepts(columns["objectness"][kept])
    kept, weak = kept[accepted], kept[~accepted]
    transparent = _mosaic(
        size,
        blocks,
        scale,
        lambda block, shape: np.unpackbits(block.transparent, count=math.prod(shape)).reshape(shape),
    )
    read = area_read(glance := _overview(size, blocks, scale), transparent, grain_px * scale)
    near_misses = select(columns, weak[_are_apart(boxes[weak], boxes[kept])])
    return Scan(
        select(columns, kept),
        centred_inside(boxes[kept], read, size),
        read,
        patches[kept],
        near_misses,
        glance,
    )


def _are_apart(weak: np.ndarray, grains: np.ndarray) -> np.ndarray:
    if not len(weak) or not len(grains):
        return np.ones(len(weak), bool)
    nearest = grains[KDTree(box_centres(grains)).query(box_centres(weak))[1]]
    shared = np.hstack([np.maximum(weak, nearest)[:, :2], np.minimum(weak, nearest)[:, 2:]])
    return box_areas(shared) < PART_OF_GRAIN * np.minimum(box_areas(weak), box_areas(nearest))


def _overview(size: tuple[int, int], blocks: dict[Window, Block], scale: float) -> np.ndarray:
    return _mosaic(size, blocks, scale, lambda block, _: decode_jpeg(block.picture), channels=(3,))


def _mosaic(
    size: tuple[int, int],
    blocks: dict[Window, Block],
    scale: float,
    piece: Callable[[Block, tuple[int, int]], np.ndarray],
    channels: tuple[int, ...] = (),
) -> np.ndarray:
    whole = np.zeros((*scaled_size(size, scale)[::-1], *channels), np.uint8)
    for core, block in blocks.items():
        x0, y0, x1, y1 = place = _place(core, scale)
        whole[y0:y1, x0:x1] = piece(block, window_size(place)[::-1])
    return whole
