"""CSV tables of boxes."""

import csv
from collections import defaultdict
from pathlib import Path

from pollensynth.formats.annotations import AnnotatedImage, Annotations, Region
from pollensynth.images import list_images


def read_tables(folder: Path) -> Annotations:
    regions = defaultdict(list)
    for path in sorted(folder.rglob("*.csv")):
        for row in csv.DictReader(path.read_text("utf-8-sig").splitlines()):
            x, y, w, h = (float(row[key]) for key in "xywh")
            regions[path.parent.name, row["file"]].append(Region(row["Class"], (x, y, x + w, y + h)))
    images = [
        AnnotatedImage(path, None, tuple(regions[path.parent.name, path.name]) or None)
        for path in list_images(folder)
    ]
    return Annotations(images, [])
