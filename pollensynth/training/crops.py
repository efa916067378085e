"""The crops that classifiers learn from: of each class's grains, and of what is no grain."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from pollensynth.boxes import as_boxes, box_centres, box_sizes, edge_gaps, intersections
from pollensynth.console import track
from pollensynth.dataset.crops import RealCrop, groups_in_turn
from pollensynth.formats.annotations import AnnotatedImage, Region, boxes_of
from pollensynth.images import decode_jpeg, read_rgb, resize, size_of
from pollensynth.inference.classifier import Framing
from pollensynth.parallel import read_ahead
from pollensynth.tiling import BLACK_LEVEL, tile_windows
from pollensynth.training.augment import shift_colour

NO_TAXON = -1
BOX_JITTER = 0.03  # of each side, in the box's size: a localiser's boxes are not exact
COLOUR_SHIFT = 0.5
SOFT_SHARE, GREY_SHARE = 0.6, 0.35  # of the varied copies of real crops
MOST_CROPS = 16_000  # the kernel takes 1 GB, and the fit three times that
BACKGROUNDS, BACKGROUND_GRAINS = 24, 3  # so many patches, of so many grains across


@dataclass(frozen=True)
class Crops:
    pixels: np.ndarray  # uint8 (crops, growths, side, side, 3)
    classes: np.ndarray
    groups: np.ndarray  # their names
    pasted: np.ndarray


def join_crops(*parts: Crops) -> Crops:
    return Crops(*(np.concatenate([getattr(each, name) for each in parts]) for name in Crops.__annotations__))


Pick = tuple[int, Region]  # an image's number, and a box in it


def pick_grains(images: list[AnnotatedImage], most: int, rng: np.random.Generator) -> list[Pick]:
    """Up to `most` of each class: whole ones first, and from its groups in turn, real and pasted apart."""
    picks = [(number, grain) for number, image in enumerate(images) for grain in image.grains]
    turns: Counter[object] = Counter()
    ranked = defaultdict(list)
    for number, region in (picks[index] for index in rng.permutation(len(picks))):
        cut = edge_gaps(boxes_of([region]), images[number].size or (0, 0))[0] < 1
        turns[lot := (region.label, region.group, images[number].synthetic, cut)] += 1
        ranked[region.label].append((cut, turns[lot], (number, region)))
    return [pick for own in ranked.values() for *_, pick in sorted(own, key=lambda each: each[:2])[:most]]


def pick_others(
    images: list[AnnotatedImage], count: int, grain_px: float, rng: np.random.Generator
) -> list[Pick]:
    """Pasted debris, and windows that no grain has its centre in. They are every classifier's "rest"."""
    picks: list[Pick] = []
    for number in rng.integers(len(images), size=count).tolist():
        image = images[number]
        if image.debris and rng.random() < 0.4:
            picks.append((number, Region("", image.debris[rng.integers(len(image.debris))].box_xyxy)))
            continue
        boxes = boxes_of(image.regions)
        centre = rng.uniform(0, image.size or 0)
        if len(boxes) and rng.random() < 0.5:  # beside a grain, as the gaps in a cluster are the hardest
            centre = box_centres(boxes)[rng.integers(len(boxes))] + rng.normal(0, 0.6 * grain_px, 2)
        if not ((centre > boxes[:, :2]) & (centre < boxes[:, 2:])).all(axis=1).any():
            x, y = np.clip(centre, 0, image.size).tolist()
            picks.append(
                (number, Region("", (x - grain_px / 2, y - grain_px / 2, x + grain_px / 2, y + grain_px / 2)))
            )
    return picks


def cut_picks(
    images: list[AnnotatedImage],
    picks: list[Pick],
    names: list[str],
    framing: Framing,
    rng: np.random.Generator,
) -> Crops:
    rows = defaultdict(list)
    for row, (number, _) in enumerate(picks):
        rows[number].append(row)
    boxes = as_boxes([region.box_xyxy for _, region in picks])
    pixels = framing.blank(len(picks))
    decoded = track(read_ahead(read_rgb, (images[number].path for number in rows)), "Cropping", len(rows))
    for image, own in zip(decoded, rows.values(), strict=True):
        for row, crops in zip(own, _as_found(image, boxes[own], framing, rng), strict=True):
            pixels[row] = [shift_colour(crop, COLOUR_SHIFT, rng) for crop in crops]
    index_of = {name: index for index, name in enumerate(names)}
    classes = [index_of.get(region.label, NO_TAXON) for _, region in picks]
    groups = [str(region.group or images[number].path) for number, region in picks]
    pasted = [images[number].synthetic for number, _ in picks]
    return Crops(pixels, np.array(classes, int), np.array(groups, str), np.array(pasted, bool))


def _as_found(
    pixels: np.ndarray, boxes: np.ndarray, framing: Framing, rng: np.random.Generator
) -> list[np.ndarray]:
    boxes = boxes + rng.normal(0, BOX_JITTER, boxes.shape) * box_sizes(boxes)[:, None]
    return [np.rot90(crops, int(rng.integers(4)), (1, 2)).copy() for crops in framing.cut(pixels, boxes)]


def cut_real(
    real: list[tuple[RealCrop, np.ndarray]],
    most: int,
    most_varied: int,
    names: list[str],
    framing: Framing,
    rng: np.random.Generator,
) -> Crops:
    """So many of each class as they are, and so many again as another slide and camera might show them."""
    facts = [crop for crop, _ in real]
    plain, varied = (groups_in_turn(facts, each) for each in (most, most_varied))
    rows = plain + varied
    pixels = framing.blank(len(rows))
    for slot, row in enumerate(rows):
        [crops] = _as_found(decode_jpeg(real[row][1]), as_boxes(facts[row].box_xyxy), framing, rng)
        for place, crop in zip(pixels[slot], crops, strict=True):
            place[:] = crop if slot < len(plain) else _varied(crop, rng)
    classes, groups = [names.index(facts[row].label) for row in rows], [facts[row].group for row in rows]
    return Crops(pixels, np.array(classes, int), np.array(groups, str), np.zeros(len(rows), bool))


def _varied(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < SOFT_SHARE:
        coarse = max(round(len(crop) * rng.uniform(0.3, 0.9)), 2)
        crop = cv2.resize(resize(crop, (coarse, coarse)), size_of(crop))
    crop = shift_colour(crop, 1, rng)
    return cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY)[..., None] if rng.random() < GREY_SHARE else crop


def bare_patches(images: list[AnnotatedImage], grain_px: float, rng: np.random.Generator) -> np.ndarray:
    """Lit parts of the images with no grain on them."""
    side = round(BACKGROUND_GRAINS * grain_px)

    def patches() -> Iterator[np.ndarray]:
        for image in (images[index] for index in rng.permutation(len(images))[: 10 * BACKGROUNDS]):
            pixels = read_rgb(image.path)
            windows = as_boxes(tile_windows(size_of(pixels), side, side / 2))
            grains = boxes_of(image.regions)
            for x0, y0, x1, y1 in windows[~intersections(windows, grains).any(axis=1)].astype(int)[:1]:
                patch = pixels[y0:y1, x0:x1]
                if size_of(patch) == (side, side) and (patch.min() > BLACK_LEVEL or np.median(pixels) < 64):
                    yield patch

    found = [patch for patch, _ in zip(patches(), range(BACKGROUNDS), strict=False)]
    return np.array(found, np.uint8).reshape(-1, side, side, 3)
