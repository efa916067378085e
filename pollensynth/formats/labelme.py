"""LabelMe: a JSON file for each image."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from pollensynth.formats.annotations import Annotations, Region
from pollensynth.formats.assemble import Record, assemble
from pollensynth.formats.finder import ImageFinder, annotation_files, image_root
from pollensynth.formats.parsing import nonblank, number, parsing, pixel_size, region_around

_CIRCLE_POINTS = 32


def read_labelme(path: Path) -> Annotations:
    """Read a JSON file, or all those below a folder."""
    finder = ImageFinder(image_root(path))
    records = []
    for file in annotation_files(path, ".json"):
        with parsing(file, "LabelMe"):
            document = json.loads(file.read_bytes())
            if is_labelme(document) or path.is_file():
                image = finder.find_partner(file, document.get("imagePath")) or file.with_suffix(".jpg")
                size = pixel_size(document.get("imageWidth"), document.get("imageHeight"))
                records.append(Record(file, image, _regions(document["shapes"]), size))
    return assemble(records, finder.root)


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def _regions(shapes: list[dict[str, Any]]) -> tuple[Region, ...]:
    """Polygons with one label and one `group_id` are the pieces of one object."""
    objects = defaultdict(list)
    for index, shape in enumerate(shapes):
        region = _region(shape)
        in_group = shape.get("group_id") not in (None, "") and region.segmentation
        objects[(region.label, shape["group_id"]) if in_group else index].append(region)
    return tuple(pieces[0] if len(pieces) == 1 else _joined(pieces) for pieces in objects.values())


def _joined(pieces: list[Region]) -> Region:
    whole = region_around(pieces[0].label, [piece.box_xyxy for piece in pieces])
    polygons = [piece.segmentation[0] for piece in pieces if isinstance(piece.segmentation, list)]
    return Region(whole.label, whole.box_xyxy, polygons)


def _region(shape: dict[str, Any]) -> Region:
    label, kind = nonblank(shape["label"]), shape.get("shape_type") or "polygon"
    points = [(number(x), number(y)) for x, y in shape["points"]]
    if kind == "circle":
        (x, y), radius = points[0], math.dist(*points)
        angles = (math.tau * step / _CIRCLE_POINTS for step in range(_CIRCLE_POINTS))
        points = [(x + radius * math.cos(angle), y + radius * math.sin(angle)) for angle in angles]
    elif kind in ("point", "points", "line", "linestrip") or not points:
        raise ValueError(f"'{label}' is a {kind} with no area. Draw a rectangle, a circle or a polygon")
    return region_around(label, points, outline=kind in ("polygon", "circle") and len(points) > 2)
