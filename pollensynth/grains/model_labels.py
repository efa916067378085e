"""The step before a build that boxes what no person has: reference slides, points and partly marked photos.

A grain that is not sure enough to learn from becomes an ignored region, and so is never taken for background.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from scipy.optimize import linear_sum_assignment

from pollensynth.boxes import as_boxes, box_areas, box_centres, box_iou, box_sizes, crop_boxes, intersections
from pollensynth.cache import mark_used
from pollensynth.console import track
from pollensynth.digests import file_digest, source_digest, text_digest
from pollensynth.errors import Skipped, UnreadableImage, UserError
from pollensynth.formats.annotations import Region, boxes_of
from pollensynth.grains.fields import find_objects
from pollensynth.images import read_rgb
from pollensynth.sources.source import Collection, Source, SourceImage
from pollensynth.storage import cache_dir, write_atomically
from pollensynth.taxonomy import UNKNOWN

# Photos, a sample of their folder, and their grain size if it is known. For each photo: boxes and scores.
Finder = Callable[[Sequence[Path], Sequence[Path], float | None], Iterator[tuple[np.ndarray, np.ndarray]]]

CERTAIN, SURE, POSSIBLE, FAINT = 1.35, 1, 0.55, 0.25  # scores, over the model's threshold
SAMPLE_PHOTOS = 8
GRAIN_SIZES = 0.45, 1.9  # times the typical grain of a photo of one taxon
SAME_OBJECT_IOU = 0.5
MOST_SHARED = 0.6  # of a box, with other grains' boxes
MOST_DOUBTFUL = 0.35  # of the things in a photo that joins the set
OTHER_MAGNIFICATION = 1.5  # a photo whose grains differ this much from its folder's
FEWEST_TO_MEASURE = 10
MOST_OFF_CENTRE = 0.45  # of a point in its box, in widths and heights

_WEIGHTS = Path(__file__).parents[1] / "inference" / "any-pollen" / "model.safetensors"


class Candidates(NamedTuple):
    boxes: np.ndarray  # the model's, from the highest score down
    scores: np.ndarray
    objects: np.ndarray  # boxes around the rounded things that contrast alone shows

    def sure(self) -> "Candidates":
        return Candidates(self.boxes[self.scores >= SURE], self.scores[self.scores >= SURE], as_boxes([]))


def label_with_model(collection: Collection, find: Finder) -> None:
    """Complete the regions of the photos that need it. `find` is called only for what the cache lacks."""
    for source in collection.sources:
        folders = defaultdict(list)
        for image in source.images:
            if (
                image.kind == "field"
                or image.has_points
                or (source.spec.partly_marked and image.kind == "photo")
            ):
                folders[image.path.parent, image.kind].append(image)
        if folders:
            _label_source(collection, source, list(folders.values()), find)


def _label_source(
    collection: Collection, source: Source, folders: list[list[SourceImage]], find: Finder
) -> None:
    tally = _Tally()
    labelled: dict[str, SourceImage | None] = {}
    for photos in folders:
        found = _candidates_of(photos, find, collection.skipped)
        is_field, partly = photos[0].kind == "field", source.spec.partly_marked
        done = _label_fields(found, tally) if is_field else _label_marked(found, partly, tally)
        labelled |= dict.fromkeys(photo.origin for photo in photos)
        labelled |= {photo.origin: photo for photo in done}
    source.images = [new for image in source.images if (new := labelled.get(image.origin, image))]
    collection.notes += [f"{source.spec.name}: {note}" for note in tally.notes()]


def _candidates_of(
    photos: list[SourceImage], find: Finder, skipped: list[Skipped]
) -> list[tuple[SourceImage, Candidates]]:
    """For the photos of one folder that can be read."""
    sizes = box_sizes(boxes_of(grain for photo in photos for grain in photo.grains if not grain.point))
    grain_px = float(np.median(sizes)) if len(sizes) else None
    step = math.ceil(len(photos) / SAMPLE_PHOTOS)
    code = source_digest("images.py", "inference/*.py", "grains/*.py"), file_digest(_WEIGHTS)
    key = text_digest(code, grain_px or [photo.digest for photo in photos[::step]])
    files = {
        photo.origin: cache_dir() / "candidates" / f"{text_digest(key, photo.digest)}.safetensors"
        for photo in photos
    }
    found, objects = {}, {}
    for photo in photos:
        mark_used(files[photo.origin])
        with suppress(FileNotFoundError, SafetensorError):
            found[photo.origin] = Candidates(**load_file(files[photo.origin]))
            continue
        try:
            objects[photo.origin] = find_objects(read_rgb(photo.path))
        except UnreadableImage as error:
            skipped.append(Skipped(photo.origin, error.reason))
    photos = [photo for photo in photos if photo.origin in found or photo.origin in objects]
    if missing := [photo for photo in photos if photo.origin in objects]:
        results = find([photo.path for photo in missing], [photo.path for photo in photos[::step]], grain_px)
        for (boxes, scores), photo in zip(
            track(results, "Finding grains", len(missing)), missing, strict=True
        ):
            order = np.argsort(-scores, kind="stable")
            boxes = crop_boxes(boxes[order], (0, 0, *photo.size))[0]
            found[photo.origin] = Candidates(boxes, scores[order], objects[photo.origin])
            write_atomically(files[photo.origin], save(found[photo.origin]._asdict()))
    return [(photo, found[photo.origin]) for photo in photos]


@dataclass
class _Tally:
    fields: int = 0
    joined: int = 0
    found: int = 0
    doubtful: int = 0
    points: int = 0
    unmatched: int = 0
    unmarked: int = 0

    def notes(self) -> list[str]:
        notes = {
            f"any-pollen boxed {self.found:,} grains in {self.fields:,} photos, and {self.doubtful:,} "
            f"doubtful things are ignored. {self.joined:,} of the photos join the set whole. "
            "Their boxes are model-labelled, so `val` does not score on them.": self.fields,
            f"any-pollen drew the boxes around {self.points:,} points. At {self.unmatched:,} of them it saw "
            "no grain, and these have their class's usual size.": self.points,
            f"{self.unmarked:,} things that may be grains have no mark, and are ignored.": self.unmarked,
        }
        return [note for note, count in notes.items() if count]


def _label_fields(found: list[tuple[SourceImage, Candidates]], tally: _Tally) -> list[SourceImage]:
    typical = [typical_size(candidates) for _, candidates in found]
    usual = float(np.median(list(filter(None, typical)) or [0]))
    photos = []
    for (photo, candidates), own in zip(found, typical, strict=True):
        grain_px = own or usual or typical_size(candidates, 1)
        grains, doubtful = sort_candidates(candidates, grain_px)
        if not (joins := len(doubtful) < MOST_DOUBTFUL * (len(grains) + len(doubtful))):
            grains, doubtful = sort_candidates(candidates, grain_px, cautious=True)
        roles = photo.roles if joins else tuple(role for role in photo.roles if role != "photos")
        regions = (*_regions(grains, photo.label or UNKNOWN), *_regions(doubtful, UNKNOWN, crowd=True))
        is_other = own and not photo.um_per_px and abs(math.log(own / usual)) > math.log(OTHER_MAGNIFICATION)
        zoom = usual / own if is_other else 1
        photos.append(replace(photo, regions=regions, roles=roles, model_labelled=True, zoom=zoom))
        tally.fields += 1
        tally.joined += "photos" in roles
        tally.found += len(grains)
        tally.doubtful += len(doubtful)
    return photos


def typical_size(candidates: Candidates, fewest: int = FEWEST_TO_MEASURE) -> float:
    """Of a photo's sure grains, or 0 if they are too few. Specks may be many, so large ones count more."""
    boxes, scores, _ = candidates.sure()
    if len(sizes := box_sizes(boxes)) < fewest:
        return 0
    return float(np.quantile(sizes, 0.5, weights=sizes * scores**4, method="inverted_cdf"))


def sort_candidates(
    candidates: Candidates, grain_px: float, cautious: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The boxes of the grains on a slide of one taxon, and of the things that may be grains.

    There a weak box is a grain too, if contrast alone finds the same object. No colour or shape is preferred.
    `cautious` is for a photo with much debris, some of which always scores as well as a grain.
    """
    boxes, scores, objects = candidates
    sizes = box_sizes(boxes)
    fits = (sizes > GRAIN_SIZES[0] * grain_px) & (sizes < GRAIN_SIZES[1] * grain_px)
    is_object = box_iou(boxes, objects).max(axis=1, initial=0) >= SAME_OBJECT_IOU
    is_grain = scores >= (CERTAIN if cautious else np.where(is_object, POSSIBLE, SURE))
    grains = _apart(boxes[fits & is_grain], as_boxes([]))
    return grains, _unexplained(candidates, grains, grain_px)


def _unexplained(candidates: Candidates, grains: np.ndarray, grain_px: float) -> np.ndarray:
    """The boxes of whatever else may be a grain."""
    boxes, scores, objects = candidates
    others = np.vstack([boxes[scores >= POSSIBLE], objects])
    return _apart(others[box_sizes(others) > GRAIN_SIZES[0] * grain_px], grains)


def _apart(boxes: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """In order, each box that does not mostly lie on those before it."""
    kept = taken
    for box in boxes[:, None]:
        if intersections(box, kept).sum() <= MOST_SHARED * box_areas(box)[0]:
            kept = np.vstack([kept, box])
    return kept[len(taken) :]


def _regions(boxes: np.ndarray, label: str, crowd: bool = False) -> list[Region]:
    return [Region(label, tuple(box), crowd=crowd) for box in boxes.round(1).tolist()]


def _label_marked(
    found: list[tuple[SourceImage, Candidates]], partly: bool, tally: _Tally
) -> list[SourceImage]:
    """Unless they are `partly` marked, only a sure grain is taken to be overlooked, so dirt is learnt."""
    matched = [match_points(photo.regions, candidates) for photo, candidates in found]
    folder = [region for regions in matched for region in regions if not region.point]
    if 2 * len(folder) < sum(map(len, matched)):
        raise UserError(
            f"{found[0][0].path.parent}: any-pollen sees no grain at most of the points. Check that they are "
            "in pixels, and not in µm. If they are, draw boxes around these grains instead."
        )
    photos = []
    for (photo, candidates), regions in zip(found, matched, strict=True):
        tally.points += sum(region.point for region in photo.regions)
        tally.unmatched += sum(region.point for region in regions)
        boxed = [region for region in regions if not region.point]
        peers = boxed if len(boxed) >= FEWEST_TO_MEASURE else folder
        regions = [_usual_box(region, peers, photo.size) if region.point else region for region in regions]
        smallest = np.quantile(box_sizes(boxes_of(peers)), 0.1) if peers else typical_size(candidates, 1)
        suspects = candidates if partly else candidates.sure()
        others = _unexplained(suspects, boxes_of(regions), float(smallest))
        tally.unmarked += len(others)
        photos.append(replace(photo, regions=(*regions, *_regions(others, UNKNOWN, crowd=True))))
    return photos


def match_points(regions: Sequence[Region], candidates: Candidates) -> list[Region]:
    """Each point takes a box of its own, which scores well and is centred near it. Some may find none."""
    points = [index for index, region in enumerate(regions) if region.point]
    boxes, scores, _ = candidates
    offsets = boxes_of(regions)[points, None, :2] - box_centres(boxes)
    off_centre = np.linalg.norm(offsets / np.maximum(boxes[:, 2:] - boxes[:, :2], 1), axis=2)
    merits = np.where((off_centre < MOST_OFF_CENTRE) & (scores >= FAINT), scores**2 * (1 - off_centre), 0)
    result = list(regions)
    for row, column in zip(*linear_sum_assignment(merits, maximize=True), strict=True):
        if merits[row, column]:
            point = regions[points[row]]
            [result[points[row]]] = _regions(boxes[[column]], point.label, point.crowd)
    return result


def _usual_box(point: Region, peers: list[Region], size: tuple[int, int]) -> Region:
    same = [peer for peer in peers if peer.label == point.label] or peers
    reach = np.median(box_sizes(boxes_of(same))) / 2
    box = as_boxes(point.box_xyxy) + np.array([-reach, -reach, reach, reach])
    return _regions(crop_boxes(box, (0, 0, *size))[0], point.label, point.crowd)[0]
