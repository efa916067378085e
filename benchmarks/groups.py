"""The figures in docs/benchmarks.md: python benchmarks/groups.py DATA

DATA holds the folders POLLEN73S, POLEN23E and CPD-1. The run uses one process and an empty cache.
"""

import os
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import cv2
import orjson
from PIL import Image

from pollensynth.digests import file_digest
from pollensynth.images import read_rgb
from pollensynth.recipe import load_recipe
from pollensynth.sources.collect import collect_sources
from pollensynth.splitting.groups import find_duplicates, find_groups

FOLDERS = {"pollen73s": "POLLEN73S", "polen23e": "POLEN23E", "cretan": "CPD-1"}
KNOWN_PAIRS = [  # model-labelled
    ("zea_2", "zea_4"),
    ("zea_5", "zea_7"),
    ("zea_10", "zea_11"),
    ("myrcia_guianensis_5", "myrcia_guianensis_8"),
    ("myrcia_guianensis_6", "myrcia_guianensis_9"),
    ("eucalyptus_sp (2)", "eucalyptus_sp (3)"),
]
CHANGES = {
    "re-encoded": lambda image: image,
    "halved": lambda image: image.reduce(2),
    "mirrored": lambda image: image.transpose(Image.Transpose.TRANSPOSE),
    "turned by 37°": lambda image: image.rotate(37, Image.BICUBIC, fillcolor=image.getpixel((0, 0))),
}


def read_sources(data, work):
    """With no group keys, so that only pixels can join files."""
    sources = [{"use": name, "path": str(data / folder)} for name, folder in FOLDERS.items()]
    (work / "recipe.yaml").write_bytes(orjson.dumps({"labels": "genus", "sources": sources}))
    images = collect_sources(load_recipe(work / "recipe.yaml"), workers=1).images
    return [replace(image, group_keys=()) for image in images]


def report_joins(images):
    for cache in ("cold", "warm"):
        start = process_time()
        duplicates = find_duplicates(images, workers=1)
        print(f"{len(images):,} files, {cache}: {process_time() - start:.1f} CPU seconds")
    groups = find_groups(images, duplicates)
    labels = {image.origin: {image.label, *(grain.label for grain in image.grains)} for image in images}
    by_stem = {image.path.stem: groups[image.origin] for image in images if image.source == "pollen73s"}
    print("Pairs:", dict(Counter(duplicate.kind for duplicate in duplicates)))
    print("Across classes:", sum(labels[a] != labels[b] for a, b in (each.origins for each in duplicates)))
    print("Known POLLEN73S pairs joined:", sum(by_stem[a] == by_stem[b] for a, b in KNOWN_PAIRS), "of 6")
    print("CPD-1 groups:", len({groups[image.origin] for image in images if image.source == "cretan"}))
    sizes = Counter(group for group, _ in {(groups[image.origin], image.digest) for image in images})
    print(f"Groups: {len(sizes):,}. The largest has {max(sizes.values())} distinct files.")


def report_planted(images, work):
    """Each change goes to other crops, so that no copy is found by way of another."""
    crops = [image for image in images if image.source == "pollen73s"]
    planted = []
    for offset, (name, change) in enumerate(CHANGES.items()):
        for crop in crops[offset::40]:
            path, changed = work / f"{len(planted)}.jpg", change(Image.fromarray(read_rgb(crop.path)))
            changed.save(path, quality=60)
            copy = replace(crop, path=path, origin=path.name, digest=file_digest(path), size=changed.size)
            planted.append((name, crop, copy))
    everything = crops + [copy for *_, copy in planted]
    groups = find_groups(everything, find_duplicates(everything, workers=1))
    for name in CHANGES:
        found = [groups[crop.origin] == groups[copy.origin] for kind, crop, copy in planted if kind == name]
        print(f"Planted, {name}: {sum(found)} of {len(found)} joined")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with TemporaryDirectory() as folder:
        os.environ["POLLENSYNTH_CACHE"] = folder
        images = read_sources(Path(sys.argv[1]).resolve(), Path(folder))
        report_joins(images)
        report_planted(images, Path(folder))
        demo = collect_sources(load_recipe("demo"), workers=1).images
        print(f"Demo: {len(find_duplicates(demo, workers=1))} false joins among {len(demo)} drawn files")
