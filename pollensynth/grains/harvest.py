"""Every source image is decoded once here, and gives its cut-outs and its worth as a background."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pollensynth.boxes import Box, as_boxes, box_sizes, grow_boxes
from pollensynth.errors import Skipped, UnreadableImage
from pollensynth.formats.masks import decode_segmentation
from pollensynth.grains.cutting import Cut, cut_box, cut_crop
from pollensynth.grains.illumination import box_mask, photo_lighting
from pollensynth.grains.quality import Quality
from pollensynth.grains.store import StoredCut, entry_path, read_facts, write_entry
from pollensynth.images import read_mask, read_rgb, size_of
from pollensynth.parallel import parallel_map
from pollensynth.recipe import Recipe
from pollensynth.sources.source import SourceImage
from pollensynth.storage import text_digest

MIN_FREE_SHARE = 0.05  # of a photo that must be lit and grain-free for it to serve as a background


@dataclass(frozen=True, slots=True)
class Cutout:
    pixels: StoredCut
    source: str
    origin: str
    label: str | None  # None for debris that takes no label
    size_px: float  # of its outline, in pixels of the source
    dark_field: bool
    quality: Quality
    box_xyxy: Box | None  # the box that it was cut from, if it comes from a photo
    box_margin: float | None  # how far an annotator's box stood off the outline, as a share of the size


@dataclass(frozen=True)
class Backdrop:
    """A photo that scenes can be pasted on, once the things in `boxes` are erased."""

    image: SourceImage
    boxes: np.ndarray
    dark_field: bool


@dataclass
class Harvest:
    readable: list[SourceImage] = field(default_factory=list)
    cutouts: list[Cutout] = field(default_factory=list)
    rejected: list[Cutout] = field(default_factory=list)
    backdrops: list[Backdrop] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def harvest(images: list[SourceImage], recipe: Recipe, workers: int | None = None) -> Harvest:
    """Cut out every grain, or take it from the cache."""
    jobs = [_job(image, pasting=recipe.synthesis.images > 0) for image in images]
    known = {job.entry: read_facts(job.entry) for job in jobs}
    missing = list({job.entry: job for job in jobs if known[job.entry] is None}.values())
    examined = parallel_map(_examine, missing, workers, "Cutting out")
    known.update(zip((job.entry for job in missing), examined, strict=True))
    result = Harvest()
    for job in jobs:
        _add(result, job, known[job.entry] or {})
    result.cutouts = _cap_per_class(result.cutouts, recipe)
    return result


@dataclass(frozen=True)
class _Job:
    image: SourceImage
    wants_grains: bool
    wants_background: bool
    entry: Path


def _job(image: SourceImage, pasting: bool) -> _Job:
    pasting = pasting and image.split != "test"
    grains, background = (pasting and role in image.roles for role in ("grains", "backgrounds"))
    shapes = [(region.box_xyxy, region.segmentation, region.crowd) for region in image.regions]
    return _Job(image, grains, background, entry_path(image.digest, image.kind, shapes, grains, background))


def _examine(job: _Job) -> dict[str, Any]:
    try:
        pixels = read_rgb(job.image.path)
    except UnreadableImage as error:
        return {"unreadable": error.reason}
    cuts: list[Cut] = []
    facts: dict[str, Any] = {}
    if job.image.kind in ("crop", "debris"):
        cuts = [cut_crop(pixels, read_mask(job.image.path))] if job.wants_grains else []
    elif job.wants_grains or job.wants_background:
        cuts, facts = _examine_photo(pixels, job)
    facts["cuts"] = [(cut.extent, cut.dark_field, cut.quality.score, cut.quality.weakness) for cut in cuts]
    write_entry(job.entry, cuts, facts)
    return facts


def _examine_photo(pixels: np.ndarray, job: _Job) -> tuple[list[Cut], dict[str, Any]]:
    regions = sorted(job.image.regions, key=lambda region: region.crowd)
    boxes = as_boxes([region.box_xyxy for region in regions])
    size = size_of(pixels)
    lighting = photo_lighting(pixels, boxes, np.median(box_sizes(boxes)) if len(boxes) else max(size) / 20)
    cuts = [
        cut_box(pixels, lighting, boxes, index, decode_segmentation(region.segmentation, size))
        for index, region in enumerate(job.image.grains if job.wants_grains else ())
    ]
    covered = box_mask(size_of(lighting.lit), grow_boxes(boxes, 1.2) * lighting.lit.shape[1] / size[0])
    free_share = float(np.mean(lighting.lit & ~covered))
    return cuts, {"boxes": boxes.tolist(), "dark_field": lighting.dark_field, "free_share": free_share}


def _add(result: Harvest, job: _Job, facts: dict[str, Any]) -> None:
    image = job.image
    if "unreadable" in facts:
        result.skipped.append(Skipped(image.origin, facts["unreadable"]))
        return
    result.readable.append(image)
    if job.wants_background and facts.get("free_share", 0) >= MIN_FREE_SHARE:
        result.backdrops.append(Backdrop(image, as_boxes(facts["boxes"]), facts["dark_field"]))
    annotated = image.grains
    for index, ((width, height), dark_field, score, weakness) in enumerate(facts["cuts"]):
        size_px, margin = math.sqrt(width * height), None
        box = tuple(facts["boxes"][index]) if "boxes" in facts else None
        if annotated and box and size_px:
            margin = (box[2] - box[0] - width + box[3] - box[1] - height) / 4 / size_px
        label = annotated[index].label if annotated else image.label
        quality = Quality(score, weakness)
        pixels = StoredCut(str(job.entry), index)
        cutout = Cutout(pixels, image.source, image.origin, label, size_px, dark_field, quality, box, margin)
        (result.cutouts if quality.accepted else result.rejected).append(cutout)


def _cap_per_class(cutouts: list[Cutout], recipe: Recipe) -> list[Cutout]:
    """Keep a seeded random choice where a source has `max_grains_per_class`."""
    caps = {source.name: source.max_grains_per_class for source in recipe.sources}
    by_class = defaultdict(list)
    for cutout in cutouts:
        by_class[cutout.source, cutout.label].append(cutout)
    kept = []
    for (source, _), members in by_class.items():
        members.sort(key=lambda cutout: text_digest(recipe.seed, cutout.origin, cutout.pixels.index))
        kept += members[: caps[source]]
    return kept
