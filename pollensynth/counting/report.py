"""report.html: the counts on one self-contained page, small enough to be mailed."""

import math
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageColor

from pollensynth.boxes import as_boxes, resize_boxes
from pollensynth.charts import OTHER_COLOUR, SMALLEST_BOX_PX
from pollensynth.counting.corrections import Grains
from pollensynth.counting.diagrams import pretty_unit
from pollensynth.counting.pictures import MAILED_QUALITY, Pictures
from pollensynth.counting.quantities import wilson_interval
from pollensynth.counting.tables import Counts
from pollensynth.counting.tally import FrameCount, Grain, SampleCount
from pollensynth.images import encode_jpeg, size_of
from pollensynth.pages import write_page
from pollensynth.parallel import read_ahead
from pollensynth.taxonomy import UNKNOWN

# The most in the whole page, though every sample gets one of each.
MOST_GRAINS, MOST_PHOTOS = 1500, 150
PHOTO_PIXELS, PHOTO_SIDES = 20_000_000, (320, 1200)  # of all photos together, and the longer side of one


@dataclass(frozen=True)
class Photo:
    count: FrameCount
    jpeg: bytes
    grains: list[Grain]  # those in the gallery


@dataclass(frozen=True)
class Exhibits:
    """A sample's pictures. Each grain of the gallery is in one of the photos, if that could be read."""

    photos: list[Photo]
    gallery: list[tuple[Grain, bytes, bool]]  # with whether its photo is shown


def _doubt(grain: Grain) -> tuple[bool, bool, float]:
    return grain.verified, grain.label != UNKNOWN, grain.confidence


def _shares(wishes: Sequence[int], whole: int) -> list[int]:
    """Alike for all, with what the modest leave going to the others."""
    left, most = whole, whole
    for served, wish in enumerate(sorted(wishes)):
        if wish > (most := max(left // (len(wishes) - served), 1)):
            break
        left -= wish
    return [min(wish, most) for wish in wishes]


def _exhibits(
    sample: SampleCount,
    most_grains: int,
    most_photos: int,
    side: int,
    pictures: Pictures,
    colours: dict[str, str],
) -> Exhibits:
    """The photos that have the most doubtful grains, and the most doubtful of their grains."""
    ranked = sorted(
        ((grain, number) for number, count in enumerate(sample.frames) for grain in count.counted),
        key=lambda each: _doubt(each[0]),
    )
    doubts = [0.0] * len(sample.frames)
    for rank, (_, number) in enumerate(ranked, 1):
        doubts[number] += 1 / rank
    numbers = sorted(sorted(range(len(sample.frames)), key=lambda number: -doubts[number])[:most_photos])
    shown = [(grain, number) for grain, number in ranked if number in numbers][:most_grains]
    photos, thumbnails = dict[int, Photo](), dict[int, bytes]()
    for number in numbers:
        count, own = sample.frames[number], [grain for grain, place in shown if place == number]
        thumbnails |= pictures.thumbnails(count, own)
        if (pixels := pictures.overview(count, side)) is not None:
            photos[number] = Photo(count, encode_jpeg(_marked(pixels, count, colours), MAILED_QUALITY), own)
    gallery = [(grain, thumbnails[grain.id], n in photos) for grain, n in shown if grain.id in thumbnails]
    return Exhibits(list(photos.values()), gallery)


def _marked(pixels: np.ndarray, count: FrameCount, colours: dict[str, str]) -> np.ndarray:
    """A white rim keeps a box in sight on any slide."""
    grains, marked = count.counted, pixels.copy()
    boxes = resize_boxes(as_boxes([grain.box_xyxy for grain in grains]), count.frame.size, size_of(pixels))
    boxes += np.maximum(SMALLEST_BOX_PX - np.tile(boxes[:, 2:] - boxes[:, :2], 2), 0) * (-0.5, -0.5, 0.5, 0.5)
    for grain, (x0, y0, x1, y1) in zip(grains, boxes.round().astype(int).tolist(), strict=True):
        cv2.rectangle(marked, (x0 - 2, y0 - 2), (x1 + 2, y1 + 2), (255, 255, 255))
        cv2.rectangle(marked, (x0, y0), (x1, y1), ImageColor.getrgb(colours[grain.label]), 2)
    return marked


def write_report(path: Path, counts: Counts, pictures: Pictures, grains: Grains, diagram: bytes) -> None:
    colours = {taxon.name: counts.colours.get(taxon.name, OTHER_COLOUR) for taxon in counts.taxa}
    by_class = {label: colours[taxon.name] for taxon in counts.taxa for label in taxon.classes}
    samples = counts.in_order
    most_grains = _shares([len(sample.counted) for sample in samples], MOST_GRAINS)
    most_photos = _shares([len(sample.frames) for sample in samples], MOST_PHOTOS)
    side = int(np.clip(math.sqrt(PHOTO_PIXELS / sum(most_photos)), *PHOTO_SIDES))
    exhibits = read_ahead(
        lambda each: _exhibits(*each, side, pictures, by_class),
        zip(samples, most_grains, most_photos, strict=True),
    )
    audit, stored = counts.audit, grains.stored
    write_page(
        path,
        Path(__file__).with_name("report.html.jinja"),
        counts=counts,
        samples=samples,
        places={sample.name: place for place, sample in enumerate(samples, 1)},
        exhibits=list(exhibits),
        diagram=f"data:image/svg+xml;base64,{b64encode(diagram).decode()}",
        colours=colours,
        class_colours=by_class,
        other_colour=OTHER_COLOUR,
        unit=pretty_unit(counts.unit or ""),
        daily_unit=pretty_unit(counts.daily_unit),
        audit_interval=wilson_interval(audit.wrong, audit.checked) if audit.checked else None,
        stored=stored,
        thresholds=stored.policy.thresholds,
    )
