"""A set's train split at the network's scale."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pollensynth.boxes import as_boxes, box_sizes
from pollensynth.dataset.folder import Dataset
from pollensynth.errors import UserError
from pollensynth.images import image_size, read_rgb, scaled_size
from pollensynth.models.run import RunCard, TrainingData

CROWD = -1  # the class of a region that is neither object nor background
CACHE_BYTES = 1_000_000_000


@dataclass(frozen=True)
class Example:
    path: Path
    size: tuple[int, int]
    boxes: np.ndarray
    classes: np.ndarray


class Examples:
    def __init__(self, dataset: Dataset, grain_px: float | None) -> None:
        """The set is resized so that its median class has grains of `grain_px`."""
        annotations = dataset.read("train")
        self.dataset, self.class_names = dataset, annotations.class_names
        self.digest = dataset.train_digest
        index_of = {name: index for index, name in enumerate(self.class_names)}
        regions = [region for image in annotations.images for region in image.regions or ()]
        boxes = as_boxes([region.box_xyxy for region in regions])
        classes = np.array([CROWD if region.crowd else index_of[region.label] for region in regions], int)
        if not (classes != CROWD).any():
            raise UserError(f"{dataset.root} has no grains in train. Build it with some.")
        sizes = box_sizes(boxes)
        medians = {
            index: np.median(sizes[classes == index]) for index in np.unique(classes[classes != CROWD])
        }
        typical = float(np.median(list(medians.values())))
        self.factor = grain_px / typical if grain_px else 1.0
        self.class_sizes = [self.factor * medians.get(index, typical) for index in index_of.values()]
        self.largest = self.factor * np.quantile((boxes[:, 2:] - boxes[:, :2])[classes != CROWD], 0.999)
        self.items: list[Example] = []
        start = 0
        for image in annotations.images:
            own, start = slice(start, start + len(image.regions or ())), start + len(image.regions or ())
            size = image.size or image_size(image.path)
            scaled = scaled_size(size, self.factor)
            self.items.append(
                Example(image.path, scaled, boxes[own] * np.tile(np.divide(scaled, size), 2), classes[own])
            )
        self._cache: dict[Path, np.ndarray] = {}
        self._cached_bytes = 0

    def pixels(self, example: Example) -> np.ndarray:
        pixels = self._cache.get(example.path)
        if pixels is None:
            pixels = read_rgb(example.path, example.size)
            if self._cached_bytes + pixels.nbytes <= CACHE_BYTES:
                self._cache[example.path] = pixels
                self._cached_bytes += pixels.nbytes
        return pixels

    def card(self, input_size: int) -> RunCard:
        dataset = self.dataset
        return RunCard(
            class_names=self.class_names,
            input_size=input_size,
            um_per_px=dataset.um_per_px and dataset.um_per_px / self.factor,
            class_sizes_px=self.class_sizes,
            largest_grain_px=self.largest,
            data=TrainingData(
                path=dataset.root.resolve(), digest=self.digest, scale_id=dataset.scale_id, factor=self.factor
            ),
        )
