"""The real grains of a set's train split at their sources' own resolution, for the classifier."""

import itertools
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from pollensynth.boxes import Box, as_boxes, box_sizes, edge_gaps
from pollensynth.dataset.folder import CROPS_FILE
from pollensynth.dataset.plan import BuildPlan
from pollensynth.errors import UserError, first_line
from pollensynth.formats.annotations import Region
from pollensynth.grains.harvest import Harvest
from pollensynth.grains.quick import resample_to_fit
from pollensynth.images import encode_jpeg, read_rgb, square_around
from pollensynth.parallel import parallel_map
from pollensynth.storage import write_atomically

MOST_PER_CLASS = 2000
SURROUND, WIDE_SURROUND = 1.4, 3.8  # a crop's side, in its box's longer one
MOST_BOX_PX = 160


class RealCrop(NamedTuple):
    label: str
    group: str
    size_px: float  # in its source
    box_xyxy: Box  # in the crop
    has_surroundings: bool = False


_FACTS = TypeAdapter(list[RealCrop])


def cut_real_crops(plan: BuildPlan, split: str, workers: int | None = None) -> list[tuple[RealCrop, bytes]]:
    jobs = list(_chosen_grains(plan, split).items())
    cut = partial(_cut, with_surroundings=_surroundings_may_tell(plan.found))
    return list(itertools.chain(*parallel_map(cut, jobs, workers, "Cropping")))


def _surroundings_may_tell(found: Harvest) -> bool:
    """Whether most grains are pasted with theirs, and share a photo with another class.

    Where each class has slides of its own, the surroundings would tell the slide.
    """
    mixed = {image.origin for image in found.readable if len({grain.label for grain in image.grains}) > 1}
    return 2 * sum(len(each.grains) for each in found.patches if each.image.origin in mixed) > len(found.kept)


def write_crops(root: Path, plan: BuildPlan, workers: int | None = None) -> None:
    if cut := cut_real_crops(plan, "train", workers):
        facts, jpegs = zip(*cut, strict=True)
        parts = {"facts": _FACTS.dump_json(list(facts)), "jpegs": b"".join(jpegs)}
        tensors = {name: np.frombuffer(part, np.uint8) for name, part in parts.items()}
        write_atomically(root / CROPS_FILE, save(tensors | {"ends": np.cumsum(list(map(len, jpegs)))}))


def read_crops(root: Path) -> list[tuple[RealCrop, np.ndarray]]:
    """Each with the bytes of its JPEG, from a class's groups in turn. Release 0.1.0 wrote none."""
    if not (root / CROPS_FILE).exists():
        return []
    try:
        saved = load_file(root / CROPS_FILE)
        crops = zip(
            _FACTS.validate_json(saved["facts"].tobytes()),
            np.split(saved["jpegs"], saved["ends"][:-1]),
            strict=True,
        )
        return list(crops)
    except (SafetensorError, KeyError, ValueError) as error:
        raise UserError(
            f"{root / CROPS_FILE} is damaged ({first_line(error)}). Build the set again."
        ) from None


def groups_in_turn(grains: list[Region] | list[RealCrop], most: int) -> list[int]:
    """The places of up to `most` grains of each class, which are spread evenly over its groups."""
    turns: Counter[object] = Counter()
    ranked = defaultdict(list)
    for place in np.random.default_rng(0).permutation(len(grains)).tolist():
        grain = grains[place]
        turns[grain.label, grain.group] += 1
        ranked[grain.label].append((turns[grain.label, grain.group], place))
    return sorted(
        place for own in ranked.values() for _, place in sorted(own, key=lambda each: each[0])[:most]
    )


def _chosen_grains(plan: BuildPlan, split: str) -> dict[Path, list[Region]]:
    """Boxes as people drew them, and outlines with the margin that pasted grains get."""
    margins = {paste.cutout.label: paste.box_margin for scene in plan.scenes for paste in scene.pastes}
    outlined = defaultdict(list)
    for cutout in plan.found.kept:
        margin = margins.get(cutout.label, 0) * cutout.facts.size_px * np.repeat([-1, 1], 2)
        box = cutout.facts.box_xyxy or tuple((cutout.facts.outline_xyxy + margin).tolist())
        outlined[cutout.origin].append(Region(cutout.label or "", box))
    paths, grains = [], []
    for image in plan.found.readable:
        if plan.assignment.splits.get(image.origin) == split:
            own = image.grains if image.joins_set else outlined[image.origin]
            is_whole = edge_gaps(as_boxes([each.box_xyxy for each in own]), image.size) >= 1
            for region in itertools.compress(own, is_whole | (image.kind == "crop")):
                paths.append(image.path)
                grains.append(
                    Region(region.label, region.box_xyxy, group=plan.assignment.groups[image.origin])
                )
    chosen = defaultdict(list)
    for place in groups_in_turn(grains, MOST_PER_CLASS):
        chosen[paths[place]].append(grains[place])
    return chosen


def _cut(job: tuple[Path, list[Region]], with_surroundings: bool) -> list[tuple[RealCrop, bytes]]:
    path, grains = job
    pixels, crops, surround = read_rgb(path), [], WIDE_SURROUND if with_surroundings else SURROUND
    for grain in grains:
        x0, y0, x1, y1 = grain.box_xyxy
        square = square_around(pixels, grain.box_xyxy, surround)
        crop = resample_to_fit(square, round(surround * MOST_BOX_PX))
        box = len(crop) / 2 * (1 + np.array([x0 - x1, y0 - y1, x1 - x0, y1 - y0]) / len(square))
        size = float(box_sizes(as_boxes(grain.box_xyxy))[0])
        facts = RealCrop(grain.label, grain.group or "", size, tuple(box.tolist()), with_surroundings)
        crops.append((facts, encode_jpeg(crop)))
    return crops
