"""Which of a sample's photos show one field in one place: copies, and the planes of a z-stack.

Empty fields of one microscope look alike too, as they have the same shading and lens dirt. So a copy must
have the same noise, and planes must have something that comes into focus.
"""

import filecmp
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from pollensynth.console import track
from pollensynth.counting.area_read import lit_field
from pollensynth.counting.describe import numbered
from pollensynth.counting.frames import Frame
from pollensynth.counting.samples import Sample
from pollensynth.errors import UnreadableImage
from pollensynth.images import fit, read_rgb, resize, scaled_size, size_of
from pollensynth.parallel import read_ahead
from pollensynth.splitting.copies import LIT_LEVELS, is_copy, similar_thumbnails
from pollensynth.splitting.features import THUMBNAIL_PX, Features, NeighbourIndex, Subject, blurred

READ_PX, VIEW_PX, NOISE_PX, KEY_PX = 768, 256, 64, 12
WIDE_PX = 21  # in a view: anything narrower is not a surround
NEIGHBOURS = 8
SAME_NOISE, LEAST_NOISE = 0.35, 0.1  # a correlation, and grey levels
# Contrasts are shares of the background's brightness, averaged over a hundredth of the field's width.
CLEAR = 0.13  # the lens dirt of the public photos stays below this
UNMATCHED = 0.07  # more than this in one view alone is another object
ALIKE, UNLIKE = 0.9, 0.2  # correlations of contrast
MOST_DRIFT_PX = 0.75
REFOCUSED = 1.2  # the ratio of the sharpest plane's fine detail to the softest's


@dataclass(frozen=True, eq=False)
class Look(Subject):
    """What is kept of a photo: some 60 kB, as a sample may have thousands."""

    thumbnail: np.ndarray = field(kw_only=True)
    noise: np.ndarray | None = field(kw_only=True)  # of a patch in the middle; None if it is clipped or drawn
    percent: np.ndarray = field(kw_only=True)  # each pixel's contrast
    strongest: float = field(kw_only=True)

    def load(self) -> Features:
        return {"thumbnail": self.thumbnail}

    def contrast(self, sigma: float = 3) -> np.ndarray:
        return blurred(self.percent, sigma) / 100

    @property
    def has_objects(self) -> bool:
        return self.strongest > CLEAR


def merge_repeats(sample: Sample, check_stacks: bool) -> Sample:
    """The sample with a frame for each field. With `check_stacks`, supposed planes that differ are parted."""
    if any(frame.is_slide for frame in sample.frames) or sum(len(f.planes) for f in sample.frames) < 2:
        return sample
    fields = read_ahead(lambda frame: _fields(frame, check_stacks), sample.frames)
    parts = [part for each in track(fields, f"Comparing {sample.name}", len(sample.frames)) for part in each]
    looks = {frame: look for frame, look in parts if look}
    merged, replaced = list(sample.merged), dict[Frame, Frame | None]()
    for group in _groups(list(looks), _copies(looks)):
        best = max(group, key=lambda frame: (bool(frame.um_per_px), math.prod(frame.size), -len(frame.name)))
        for frame in group:
            if frame != best:
                merged.append(f"{frame.name} is a copy of {best.name}.")
                replaced[frame] = None
    singles = {
        frame: look for frame, look in looks.items() if frame not in replaced and len(frame.planes) == 1
    }
    doubtful, stacks = {frame for frame, look in singles.items() if not look.has_objects}, 0
    for group in _groups(list(singles), _alike(singles)):
        if _come_into_focus([singles[frame] for frame in group]):
            stack = replace(group[0], planes=tuple(frame.planes[0] for frame in group))
            replaced |= dict.fromkeys(group[1:]) | {group[0]: stack}
            stacks += 1
        else:
            doubtful.update(group)
    frames = [kept for frame, _ in parts if (kept := replaced.get(frame, frame))]
    # Where most fields were shot in several planes, so were probably those that show too little to tell.
    in_stacks = stacks > len(singles.keys() - replaced.keys() - doubtful)
    maybe_planes = [frame for frame in frames if in_stacks and frame in doubtful]
    return replace(sample, frames=frames, merged=merged, maybe_planes=maybe_planes)


def _fields(frame: Frame, check_stack: bool) -> list[tuple[Frame, Look | None]]:
    """The frame, or the fields that its planes turn out to be, each with the look of its first plane."""
    try:
        looks = [_look(frame, plane) for plane in range(len(frame.planes) if check_stack else 1)]
    except UnreadableImage:
        return [(frame, None)]  # counting names it
    starts = [0, *(number for number, pair in enumerate(pairwise(looks), 1) if _differ(*pair))]
    parts = [replace(frame, planes=frame.planes[a:b]) for a, b in pairwise([*starts, len(frame.planes)])]
    if len({part.path for part in parts}) < len(parts):
        parts = numbered(parts, frame.name)
    elif len(parts) > 1:
        parts = [replace(part, name=part.path.name) for part in parts]
    return [(part, looks[start]) for part, start in zip(parts, starts, strict=True)]


def _look(frame: Frame, plane: int) -> Look:
    path, page = frame.planes[plane]
    # Whole halvings are the quickest for a JPEG.
    scale = 0.5 ** max(0, round(np.log2(max(frame.size) / READ_PX)))
    pixels = read_rgb(path, scaled_size(frame.size, scale), page, frame.white)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    view = fit(grey, VIEW_PX, enlarge=True)
    background = resize(cv2.medianBlur(fit(view, VIEW_PX // 4), 15), size_of(view)).astype(np.float32)
    inside = cv2.erode(lit_field(view, WIDE_PX).view(np.uint8), np.ones((WIDE_PX, WIDE_PX), np.uint8))
    percent = (
        (100 * inside * (view - background) / np.maximum(background, 60)).clip(-127, 127).astype(np.int8)
    )
    return Look(
        path,
        "",
        frame.size,
        thumbnail=resize(grey, (THUMBNAIL_PX, THUMBNAIL_PX)),
        noise=_noise(grey),
        percent=percent,
        strongest=float(np.abs(blurred(percent, 3)).max() / 100),
    )


def _noise(grey: np.ndarray) -> np.ndarray | None:
    """By its sign alone, so that the edges of a speck count for no more than the glass around it."""
    patch = cv2.getRectSubPix(grey, (NOISE_PX, NOISE_PX), ((grey.shape[1] - 1) / 2, (grey.shape[0] - 1) / 2))
    fine = patch - blurred(patch, 0.8)
    if np.median(np.abs(fine)) < LEAST_NOISE or not LIT_LEVELS[0] < np.median(patch) < LIT_LEVELS[1]:
        return None
    return np.sign(fine).astype(np.int8)


def _groups(frames: list[Frame], pairs: Iterable[tuple[int, int]]) -> list[list[Frame]]:
    linked = DisjointSet(range(len(frames)))
    for pair in pairs:
        linked.merge(*pair)
    return [[frames[row] for row in rows] for rows in sorted(map(sorted, linked.subsets())) if len(rows) > 1]


def _candidates(looks: Sequence[Look]) -> set[tuple[int, int]]:
    """Each photo with the next, and with the few that are most like it."""
    if len(looks) < 2:
        return set()
    keys = np.array([resize(look.percent.astype(np.float32), (KEY_PX, KEY_PX)).ravel() for look in looks])
    nearest = NeighbourIndex(keys).nearest(keys, NEIGHBOURS + 1)[0].tolist()
    pairs = {(min(a, b), max(a, b)) for a, rows in enumerate(nearest) for b in rows if a != b}
    return {(a, b) for a, b in pairs if _correlation(keys[a], keys[b]) > ALIKE**2} | set(
        pairwise(range(len(looks)))
    )


def _copies(looks: dict[Frame, Look]) -> Iterator[tuple[int, int]]:
    frames, subjects = list(looks), list(looks.values())
    for a, b in _candidates(subjects) | set(similar_thumbnails(subjects)):
        pages = [[page for _, page in frames[row].planes] for row in (a, b)]
        if pages[0] == pages[1] and _is_copy(subjects[a], subjects[b]):
            yield a, b


def _is_copy(first: Look, second: Look) -> bool:
    if not np.ptp(first.thumbnail):
        return first.path.samefile(second.path)  # every overexposed blank has the same bytes
    if np.array_equal(first.thumbnail, second.thumbnail) and filecmp.cmp(first.path, second.path, False):
        return True
    objects = first.has_objects and second.has_objects
    if first.noise is None or second.noise is None or (objects and first.path.stem == second.path.stem):
        return objects and is_copy(first, second)
    turns = (np.rot90(side, quarters) for side in (first.noise, first.noise.T) for quarters in range(4))
    # `is_copy` decodes both again to compare their noise, so it is asked only where that is likely to agree.
    likely = max((turned * second.noise).mean() for turned in turns) > np.arcsin(SAME_NOISE) * 2 / np.pi
    resized = objects and max(first.size) != max(second.size)
    return (likely or resized) and is_copy(replace(first, bare=True), replace(second, bare=True))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def _differ(first: Look, second: Look) -> bool:
    return (
        first.has_objects
        and second.has_objects
        and _correlation(first.contrast(), second.contrast()) < UNLIKE
    )


def _alike(looks: dict[Frame, Look]) -> Iterator[tuple[int, int]]:
    """Pairs with the same objects in the same places, at any focus."""
    frames, subjects = list(looks), list(looks.values())
    for a, b in _candidates(subjects):
        if frames[a].size != frames[b].size or not (subjects[a].has_objects or subjects[b].has_objects):
            continue
        ours, theirs = subjects[a].contrast(), subjects[b].contrast()
        if _correlation(ours, theirs) < ALIKE:
            continue
        shared = np.minimum(*(cv2.dilate(np.abs(each), np.ones((9, 9), np.uint8)) for each in (ours, theirs)))
        slopes = np.reshape(np.gradient((ours + theirs) / 2), (2, -1)).T
        drift = np.linalg.lstsq(slopes, (ours - theirs).ravel())[0]
        unmatched = max(UNMATCHED, shared.max() / 4)  # strong objects also come and go with the focus
        if (np.abs(ours - theirs) - shared).max() < unmatched and np.hypot(*drift) < MOST_DRIFT_PX:
            yield a, b


def _come_into_focus(looks: list[Look]) -> bool:
    """Whether the objects that all of them show are sharper in some. Dirt on a lens keeps its focus."""
    least = np.abs(looks[0].contrast())
    for look in looks[1:]:
        least = np.minimum(least, np.abs(look.contrast()))
    objects = cv2.dilate((least > CLEAR * 0.75).view(np.uint8), np.ones((7, 7), np.uint8)) > 0
    if not objects.any():
        return False
    sharpness = [
        np.linalg.norm((look.percent / 100 - look.contrast(1))[objects])
        / np.linalg.norm(look.contrast()[objects])
        for look in looks
    ]
    return bool(max(sharpness) > REFOCUSED * min(sharpness))
