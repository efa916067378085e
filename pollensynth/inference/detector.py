"""Detection on images of any size, through tiles of the size that the network was trained at."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from torchvision.ops import batched_nms

from pollensynth.console import track
from pollensynth.images import image_size, read_rgb, scaled_size, size_of
from pollensynth.inference.blank import busy_windows
from pollensynth.inference.detections import Detections, no_detections
from pollensynth.inference.engines import Engine, TorchEngine
from pollensynth.inference.merge import EDGE_PX, SAME_GRAIN_IOU, merge_tiles
from pollensynth.inference.onnx import OnnxEngine
from pollensynth.models.device import choose_device, divided_cores
from pollensynth.models.run import RunCard, load_run
from pollensynth.parallel import Job, read_ahead, reader_threads
from pollensynth.tiling import BLACK_LEVEL, Window, is_black, tile_windows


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

    def read_and_detect(
        self, read: Callable[[Job], np.ndarray], jobs: Sequence[Job], skip_blank: bool
    ) -> Iterator[tuple[np.ndarray, Detections]]:
        """Each job's image and its grains, for images that are large enough to fill batches alone."""

        def look(pixels: np.ndarray) -> tuple[np.ndarray, Detections]:
            return pixels, next(self.detect([pixels], skip_blank))

        if self.engine.device.type != "cpu" or len(jobs) == 1:
            yield from map(look, read_ahead(read, jobs))
            return
        # Threads that share one layer all wait for whichever a reader has displaced. Whole images do not.
        with divided_cores(min(reader_threads(), len(jobs))):
            yield from read_ahead(lambda job: look(read(job)), jobs)

    def detect(self, images: Iterable[np.ndarray], skip_blank: bool = False) -> Iterator[Detections]:
        """The grains in each image. Images must be at the network's scale already."""
        waiting: list[tuple[np.ndarray, list[Window]]] = []
        for pixels in images:
            windows = tile_windows(size_of(pixels), self.tile, self.overlap)
            if skip_blank:
                windows = busy_windows(pixels, windows, self.overlap, self.card.grain_px)
            waiting.append((pixels, [w for w in windows if not is_black(pixels[w[1] : w[3], w[0] : w[2]])]))
            if sum(max(len(windows), 1) for _, windows in waiting) >= self.batch:
                yield from self._detect_together(waiting)
                waiting = []
        yield from self._detect_together(waiting)

    def _detect_together(self, images: list[tuple[np.ndarray, list[Window]]]) -> Iterator[Detections]:
        tiles = [pixels[y0:y1, x0:x1] for pixels, windows in images for x0, y0, x1, y1 in windows]
        found = self.detect_tiles(tiles)
        for pixels, windows in images:
            parts = [next(found) for _ in windows]
            nothing = no_detections(len(self.card.class_names))
            yield merge_tiles(parts, windows, size_of(pixels), self.overlap) if parts else nothing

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
