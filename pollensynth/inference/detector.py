"""Detection on images of any size, through tiles of the size that the network was trained at."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from scipy.spatial import KDTree
from torchvision.ops import batched_nms, nms

from pollensynth.boxes import box_centres, box_sizes
from pollensynth.console import track
from pollensynth.images import image_size, read_rgb, scaled_size, size_of
from pollensynth.inference.engines import Engine, TorchEngine
from pollensynth.inference.onnx import OnnxEngine
from pollensynth.models.device import choose_device
from pollensynth.models.run import RunCard, load_run
from pollensynth.parallel import read_ahead
from pollensynth.tiling import BLACK_LEVEL, Window, is_black, tile_windows

SAME_GRAIN_IOU = 0.55
EDGE_PX = 2
MOST_VIEWS = 6


@dataclass(frozen=True)
class Detections:
    """One row for each grain, whatever its class."""

    boxes: np.ndarray  # (n, 4) as x0, y0, x1, y1
    class_scores: np.ndarray  # (n, classes)

    @property
    def scores(self) -> np.ndarray:
        return self.class_scores.max(axis=1)

    @property
    def grain_scores(self) -> np.ndarray:
        """Between the best class's score and the sum: a grain that two classes share still counts as sure."""
        return np.linalg.norm(self.class_scores, ord=3, axis=1).clip(max=1)

    @property
    def classes(self) -> np.ndarray:
        return self.class_scores.argmax(axis=1)

    def __getitem__(self, rows: np.ndarray) -> "Detections":
        return Detections(self.boxes[rows], self.class_scores[rows])


def join(parts: list[Detections]) -> Detections:
    return Detections(
        np.vstack([part.boxes for part in parts]), np.vstack([part.class_scores for part in parts])
    )


class Detector:
    def __init__(self, card: RunCard, engine: Engine) -> None:
        self.card, self.engine = card, engine
        self.tile, self.batch = card.input_size, engine.batch
        self.overlap = min(card.largest_grain_px + 2 * EDGE_PX, self.tile / 2)

    def detect_files(self, paths: Sequence[Path], factor: float) -> Iterator[Detections]:
        """The grains in each image's own pixels. `factor` brings the images to the network's scale."""
        sizes = [image_size(path) for path in paths]
        scaled = [scaled_size(size, factor) for size in sizes]
        pixels = read_ahead(lambda job: read_rgb(*job), zip(paths, scaled, strict=True))
        found = track(self.detect(pixels), "Detecting", len(paths))
        for own, size, small in zip(found, sizes, scaled, strict=True):
            yield Detections(own.boxes * np.tile(np.divide(size, small), 2), own.class_scores)

    def detect(self, images: Iterable[np.ndarray]) -> Iterator[Detections]:
        """The grains in each image. Images must be at the network's scale already."""
        waiting: list[tuple[np.ndarray, list[Window]]] = []
        for pixels in images:
            windows = tile_windows(size_of(pixels), self.tile, self.overlap)
            lit = [(x0, y0, x1, y1) for x0, y0, x1, y1 in windows if not is_black(pixels[y0:y1, x0:x1])]
            waiting.append((pixels, lit or windows[:1]))
            if sum(len(windows) for _, windows in waiting) >= self.batch:
                yield from self._detect_together(waiting)
                waiting = []
        yield from self._detect_together(waiting)

    def _detect_together(self, images: list[tuple[np.ndarray, list[Window]]]) -> Iterator[Detections]:
        tiles = [pixels[y0:y1, x0:x1] for pixels, windows in images for x0, y0, x1, y1 in windows]
        found = self.detect_tiles(tiles)
        for pixels, windows in images:
            yield merge_tiles([next(found) for _ in windows], windows, size_of(pixels), self.overlap)

    def detect_tiles(self, tiles: list[np.ndarray]) -> Iterator[Detections]:
        """The grains in each tile. A tile smaller than the network's input is padded with black."""
        for start in range(0, len(tiles), self.batch):
            chunk = tiles[start : start + self.batch]
            batch = np.zeros((len(chunk), self.tile, self.tile, 3), np.uint8)
            for slot, tile in zip(batch, chunk, strict=True):
                slot[: tile.shape[0], : tile.shape[1]] = tile
            found, owners = self._forward(batch)
            yield from (_in_the_light(found[owners == index], tile) for index, tile in enumerate(chunk))

    def _forward(self, batch: np.ndarray) -> tuple[Detections, np.ndarray]:
        tile, boxes, scores = self.engine(batch)
        kept = batched_nms(boxes, scores.amax(dim=1), tile, SAME_GRAIN_IOU)
        return Detections(boxes[kept].cpu().numpy(), scores[kept].cpu().numpy()), tile[kept].cpu().numpy()


def open_detector(run: str | Path, device: str | None = None, compiled: bool = False) -> Detector:
    """`run` is a run's folder, a weights file in it, or an exported ONNX file."""
    chosen = choose_device(device)
    if Path(run).suffix == ".onnx":
        exported = OnnxEngine(Path(run), chosen)
        return Detector(exported.card, exported)
    loaded = load_run(run)
    return Detector(
        loaded.card, TorchEngine(loaded.network, loaded.card.input_size, chosen, "auto", compiled)
    )


def _in_the_light(found: Detections, tile: np.ndarray) -> Detections:
    """Without the boxes that are nine tenths black."""
    x0, y0, x1, y1 = np.clip(found.boxes, 0, size_of(tile) * 2).astype(int).T
    lit = cv2.integral((tile > BLACK_LEVEL).view(np.uint8))
    return found[
        (lit[y1, x1] - lit[y0, x1] - lit[y1, x0] + lit[y0, x0]).mean(axis=1) > 0.1 * (x1 - x0) * (y1 - y0)
    ]


def merge_tiles(
    parts: list[Detections], windows: list[Window], size: tuple[int, int], overlap: float
) -> Detections:
    """One box for each grain, in the image's coordinates.

    A box that touches an inner tile edge is dropped, since the next tile shows that grain whole. One
    too large for that to be sure is kept, but yields to any whole view.
    """
    placed, whole = [], []
    for part, window in zip(parts, windows, strict=True):
        boxes = np.clip(part.boxes + np.tile(window[:2], 2), np.tile(window[:2], 2), np.tile(window[2:], 2))
        cut = (np.abs(boxes - window) < EDGE_PX) & (np.array(window) != (0, 0, *size))
        extents = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        kept = ~(cut & (extents < overlap - EDGE_PX)).any(axis=1) & (extents > 0).all(axis=1)
        placed.append(Detections(boxes, part.class_scores)[kept])
        whole.append(~cut.any(axis=1)[kept])
    found = join(placed)
    rank = found.scores * np.where(np.concatenate(whole), 1, 0.5)
    kept = nms(torch.from_numpy(found.boxes), torch.from_numpy(rank), SAME_GRAIN_IOU).numpy()
    return _average_views(found[kept], found[np.concatenate(whole)])


def _average_views(best: Detections, views: Detections) -> Detections:
    """Overlapping tiles see a grain several times, and the mean of those views is better than any one."""
    if not len(views.boxes):
        return best
    _, near = KDTree(box_centres(views.boxes)).query(
        box_centres(best.boxes), min(MOST_VIEWS, len(views.boxes))
    )
    near = near.reshape(len(best.boxes), -1)
    alike = np.abs(views.boxes[near] - best.boxes[:, None]).max(axis=2) < 0.2 * box_sizes(best.boxes)[:, None]
    weights = np.column_stack([np.full(len(near), 1e-6), alike * views.scores[near]])
    weights /= weights.sum(axis=1, keepdims=True)
    boxes, scores = (
        weights[:, :1] * own + np.einsum("nk,nkc->nc", weights[:, 1:], others[near])
        for own, others in ((best.boxes, views.boxes), (best.class_scores, views.class_scores))
    )
    return Detections(boxes, scores)
