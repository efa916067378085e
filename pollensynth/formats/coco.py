"""COCO detection files."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import orjson

from pollensynth.errors import UserError
from pollensynth.formats.annotations import AnnotatedImage, Annotations, Region


def read_coco(path: Path, image_folder: Path | None = None) -> Annotations:
    """Read one COCO file. Its images are looked for beside it unless `image_folder` is given."""
    try:
        return _parse(orjson.loads(path.read_bytes()), image_folder or path.parent)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path}: not a COCO detection file ({error!r}). Export it again as COCO.") from None


def _parse(document: dict[str, Any], image_folder: Path) -> Annotations:
    names = {category["id"]: str(category["name"]) for category in document["categories"]}
    regions = defaultdict(list)
    for entry in document["annotations"]:
        x, y, width, height = map(float, entry["bbox"])
        regions[entry["image_id"]].append(
            Region(
                names[entry["category_id"]],
                (x, y, x + width, y + height),
                entry.get("segmentation") or None,
                bool(entry.get("iscrowd")),
            )
        )
    images = [
        AnnotatedImage(
            image_folder / entry["file_name"],
            (entry["width"], entry["height"]),
            tuple(regions[entry["id"]]),
            synthetic=bool(entry.get("synthetic")),
        )
        for entry in document["images"]
    ]
    return Annotations(images, list(names.values()))
