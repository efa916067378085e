"""Looking at one source image: its cut-outs, and its worth as a background."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from pollensynth.boxes import as_boxes, box_sizes
from pollensynth.errors import UnreadableImage
from pollensynth.formats.masks import decode_segmentation
from pollensynth.grains.clutter import Clutter, find_clutter
from pollensynth.grains.cutting import Cut, cut_box, cut_crop
from pollensynth.grains.debris import cut_debris_box, cut_debris_crop
from pollensynth.grains.fields import find_objects, typical_of_field
from pollensynth.grains.illumination import Lighting, boxed_lighting, photo_lighting
from pollensynth.grains.shapes import disc
from pollensynth.grains.store import Findings, Ground, entry_path, write_entry
from pollensynth.images import read_mask, read_rgb, size_of
from pollensynth.sources.source import SourceImage

MIN_FREE_SHARE = 0.05  # of a photo that must be lit and grain-free for it to serve as a background
GRAINS_ACROSS = 25  # assumed of a photo that shows no grain


@dataclass(frozen=True)
class Job:
    image: SourceImage
    wants_cuts: bool
    wants_background: bool
    entry: Path

    @staticmethod
    def of(image: SourceImage, pasting: bool) -> "Job":
        pasting = pasting and image.split != "test"
        # Boxed grains are outlined whatever the roles, to learn how loosely they were boxed.
        cuts = pasting and ("grains" in image.roles or bool(image.regions))
        background = pasting and "backgrounds" in image.roles
        shapes = [(region.box_xyxy, region.segmentation, region.crowd) for region in image.regions]
        return Job(image, cuts, background, entry_path(image.digest, image.kind, shapes, cuts, background))


def examine(job: Job) -> Findings:
    """Decode the image, cut it up, and keep the results in the cache."""
    image = job.image
    try:
        pixels = read_rgb(image.path)
    except UnreadableImage as error:
        return Findings(unreadable=error.reason)
    if image.kind in ("crop", "debris"):
        cut = cut_crop if image.kind == "crop" else cut_debris_crop
        return write_entry(job.entry, [cut(pixels, read_mask(image.path))] if job.wants_cuts else [])
    if not (job.wants_cuts or job.wants_background):
        return write_entry(job.entry, [])
    return _examine_field(pixels, job) if image.kind == "field" else _examine_photo(pixels, job)


def _examine_photo(pixels: np.ndarray, job: Job) -> Findings:
    boxes = as_boxes(
        [region.box_xyxy for region in sorted(job.image.regions, key=lambda region: region.crowd)]
    )
    sizes = box_sizes(job.image.grain_boxes)
    grain_px = float(np.median(sizes)) if len(sizes) else max(pixels.shape) / GRAINS_ACROSS
    lighting = boxed_lighting(pixels, boxes, grain_px)
    cuts = [
        cut_box(pixels, lighting, boxes, index, decode_segmentation(region.segmentation, size_of(pixels)))
        for index, region in enumerate(job.image.grains)
    ]
    if not job.wants_background:
        return write_entry(job.entry, cuts)
    clutter = find_clutter(pixels, lighting, boxes, grain_px)
    return _write_with_ground(job, cuts, pixels, lighting, clutter, grain_px)


def _examine_field(pixels: np.ndarray, job: Job) -> Findings:
    objects = find_objects(pixels)
    if not len(objects.boxes):
        return write_entry(job.entry, [])
    sizes = box_sizes(objects.boxes)
    grain_px = float(np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf"))
    radius = grain_px * objects.covered.shape[1] / pixels.shape[1] / 2
    covered = cv2.dilate(objects.covered, disc(0.6 * radius))
    lighting = photo_lighting(pixels, covered, grain_px)
    cuts = [cut_box(pixels, lighting, objects.boxes, index) for index in range(len(sizes))]
    clear = [cut.facts for cut in cuts if cut.facts.quality.accepted]
    if not (job.wants_background and clear):
        return write_entry(job.entry, cuts)
    typical = typical_of_field(clear)
    clutter = find_clutter(
        pixels, lighting, np.array([facts.box_xyxy for facts in clear])[typical], grain_px, covered
    )
    return _write_with_ground(job, cuts, pixels, lighting, clutter, grain_px)


def _write_with_ground(
    job: Job, cuts: list[Cut], pixels: np.ndarray, lighting: Lighting, clutter: Clutter, grain_px: float
) -> Findings:
    holes = clutter.holes
    if np.mean(lighting.lit_mask(size_of(holes)) & (holes == 0)) < MIN_FREE_SHARE:
        return write_entry(job.entry, cuts)
    debris = [cut_debris_box(pixels, lighting, box) for box in clutter.debris]
    return write_entry(job.entry, cuts, debris, (Ground(lighting.dark_field, grain_px), holes))
