"""Grains for other programs: GeoJSON for QuPath, and COCO for correcting and building on."""

from collections.abc import Iterator
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import orjson

from pollensynth.boxes import MIN_VISIBLE_SHARE, as_boxes, box_areas, crop_boxes
from pollensynth.counting.frames import Reader
from pollensynth.counting.pictures import Colours
from pollensynth.counting.tally import FrameCount, Grain, SampleCount
from pollensynth.formats.coco import coco_annotation, write_coco
from pollensynth.images import encode_jpeg
from pollensynth.storage import write_atomically
from pollensynth.tiling import Window, window_size


def qupath_file(sample: SampleCount, count: FrameCount, colours: Colours) -> bytes:
    """Annotations rather than detections, as QuPath lets only those be moved and resized.

    A grain has its outline, or its box if it has none.
    """
    features = []
    paged = len({path for path, _ in count.frame.planes}) == 1
    scale, unit = count.scale.um_per_px or 1, "µm" if count.scale.um_per_px else "px"
    for grain in count.counted:
        x0, y0, x1, y1 = grain.box_xyxy
        ring = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
        measurements = {
            "Confidence": round(grain.confidence, 3),
            "Id": grain.id,
            "Verified": int(grain.verified),
        }
        outline, shape = sample.measured(grain, "outlines"), sample.measured(grain, "shapes")
        if outline is not None and shape is not None:
            ring, (area, long_axis, short_axis) = outline + ring.mean(axis=0), shape.tolist()
            measurements |= {
                f"Area {unit}^2": round(area * scale**2, 2),
                f"Long axis {unit}": round(long_axis * scale, 2),
                f"Short axis {unit}": round(short_axis * scale, 2),
            }
        geometry = {"type": "Polygon", "coordinates": [np.vstack([ring, ring[:1]]).round(1)]}
        plane = {"plane": {"c": -1, "z": grain.plane, "t": 0}} if paged and grain.plane else {}
        properties = {
            "objectType": "annotation",
            "classification": {"name": grain.label, "color": colours[grain.label]},
            "measurements": measurements,
        }
        features.append({"type": "Feature", "geometry": geometry | plane, "properties": properties})
    return orjson.dumps(
        {"type": "FeatureCollection", "features": features}, option=orjson.OPT_SERIALIZE_NUMPY
    )


class CocoWriter:
    """Upright photos, or the pieces of a slide that have grains, with model-labelled boxes."""

    def __init__(self, folder: Path, class_names: list[str]) -> None:
        self.folder = folder
        self.ids = {name: number for number, name in enumerate(class_names, 1)}
        self.document: dict[str, Any] = {
            "info": {"description": "Model-labelled by pollensynth count"},
            "licenses": [],
            "categories": [{"id": number, "name": name} for name, number in self.ids.items()],
            "images": [],
        }
        self.annotations: list[dict[str, Any]] = []

    def add(self, count: FrameCount, reader: Reader, stem: str) -> None:
        images = self.document["images"]
        for window, grains, boxes in _pieces(count):
            name = f"{stem}/{window[0]}_{window[1]}.jpg" if count.frame.is_slide else f"{stem}.jpg"
            width, height = window_size(window)
            plane = mode(grain.plane for grain in grains) if grains else 0
            write_atomically(self.folder / name, encode_jpeg(reader.read(window, (width, height), plane)))
            images.append({"id": len(images) + 1, "file_name": name, "width": width, "height": height})
            if not (grains and all(grain.verified for grain in grains)):
                images[-1]["model_labelled"] = True
            self.annotations += [
                coco_annotation(len(images), self.ids[grain.label], box, area)
                | ({} if grain.verified else {"score": round(grain.confidence, 3)})
                for grain, box, area in zip(grains, boxes.tolist(), box_areas(boxes), strict=True)
            ]

    def write(self, path: Path) -> None:
        write_coco(path, self.document, self.annotations)


def _pieces(count: FrameCount) -> Iterator[tuple[Window, list[Grain], np.ndarray]]:
    """Uncounted grains at the edge get boxes too, or a training would take them for background."""
    frame, boxes = count.frame, as_boxes([grain.box_xyxy for grain in count.grains])
    for window in count.stored.windows():
        clipped, visible = crop_boxes(boxes, window)
        rows = np.flatnonzero(visible >= MIN_VISIBLE_SHARE)
        if len(rows) or not frame.is_slide:
            yield window, [count.grains[row] for row in rows], clipped[rows]
