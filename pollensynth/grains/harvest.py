"""Taking cut-outs, patches and backgrounds from every source image of a build."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from pollensynth.boxes import as_boxes, resize_boxes
from pollensynth.digests import text_digest
from pollensynth.errors import Skipped
from pollensynth.grains.cache import BackgroundTraits, Extraction, StoredCut
from pollensynth.grains.cutting import CutFacts, Quality
from pollensynth.grains.doubts import doubts_about
from pollensynth.grains.extraction import Extracted, ExtractionTask, extract_all
from pollensynth.grains.methods import choose_patches
from pollensynth.grains.patches import PatchFacts
from pollensynth.recipe import Light, Recipe
from pollensynth.sources.source import SourceImage
from pollensynth.tiling import window_size

USUAL_LIGHT_SHARE = 0.75  # of a source's photos, or of a class's crops, which outvote the others
BRIGHTEST_GROUND = 170  # of a grain-free photo on which reflecting grains would still show
FEWEST_CROPS_KEPT = 0.5  # of a class's, below which there is a note


@dataclass(frozen=True, slots=True)
class Cutout:
    pixels: StoredCut
    source: str
    origin: str
    label: str | None  # None for debris that takes no label
    facts: CutFacts


@dataclass(frozen=True, slots=True)
class Patch:
    """Touching grains with their surroundings."""

    pixels: StoredCut
    image: SourceImage
    facts: PatchFacts
    grains: tuple[Cutout, ...]  # for their labels and boxes; their own pixels are not pasted

    def boxes_at(self, size: tuple[int, int]) -> np.ndarray:
        """Its grains' boxes, in a copy of the patch that has this size."""
        boxes = (
            as_boxes(np.array([grain.facts.box_xyxy for grain in self.grains])) - self.facts.window[:2] * 2
        )
        return resize_boxes(boxes, window_size(self.facts.window), size)


@dataclass(frozen=True)
class BackgroundPhoto:
    """A source photo that gives a background, once its grains are erased."""

    image: SourceImage
    traits: BackgroundTraits
    cache_file: str  # with the mask of its holes

    def suits(self, light: Light) -> bool:
        """With no grain in it, a photo does not show whether it was lit from above."""
        may_reflect = not self.image.regions and sum(self.traits.slide) / 3 < BRIGHTEST_GROUND
        return light == self.traits.light or (
            may_reflect and (self.traits.light, light) == ("bright-field", "reflected")
        )


@dataclass
class Harvest:
    """All that the source images gave."""

    readable: list[SourceImage] = field(default_factory=list)
    cutouts: list[Cutout] = field(default_factory=list)
    patches: list[Patch] = field(default_factory=list)
    rejected: list[Cutout] = field(default_factory=list)
    debris: list[Cutout] = field(default_factory=list)  # unlabelled
    backgrounds: list[BackgroundPhoto] = field(default_factory=list)
    box_margins: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # by class
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def kept(self) -> list[Cutout]:
        """Every grain that can be pasted, alone or in a patch."""
        return self.cutouts + [grain for patch in self.patches for grain in patch.grains]


def harvest(images: list[SourceImage], recipe: Recipe, workers: int | None = None) -> Harvest:
    """Cut out every grain, or take it from the cache."""
    lights, pasting = {source.name: source.light for source in recipe.sources}, recipe.synthesis.images > 0
    extracted = extract_all(
        [ExtractionTask.of(each, pasting, lights[each.source]) for each in images], workers
    )
    extracted = _in_usual_light(extracted, workers)
    result = Harvest()
    as_patches = _photos_for_patches(extracted, recipe, result.notes)
    tasks = [ExtractionTask(task.image, task.light, wants_patches=True) for task in as_patches]
    patches = {task.image.origin: (task, extraction) for task, extraction in extract_all(tasks, workers)}
    for task, extraction in extracted:
        _add(result, task, extraction, patches.get(task.image.origin))
    result.notes += _crop_notes(result)
    result.notes += [note for source in recipe.sources for note in doubts_about(source, extracted)]
    _select(result, recipe)
    if recipe.debris_is_class:
        result.debris = []
    return result


def _in_usual_light(extracted: list[Extracted], workers: int | None) -> list[Extracted]:
    """The few images that seem lit unlike their peers are cut again. Crops that stay so are rejected."""
    votes: dict[tuple[str, str | None], Counter[Light]] = defaultdict(Counter)
    for task, extraction in extracted:
        votes[task.image.source, task.image.label].update(facts.light for facts in extraction.cuts[:1])
    strays = []
    for task, extraction in extracted:
        for light, count in (peers := votes[task.image.source, task.image.label]).most_common(1):
            if (
                extraction.cuts
                and extraction.cuts[0].light != light
                and count >= USUAL_LIGHT_SHARE * peers.total()
            ):
                strays.append(replace(task, light=task.light or light))
    again = {}
    for task, extraction in extract_all(strays, workers):
        if not task.image.regions and extraction.cuts[0].light != task.light:
            stray = Quality(0, "lit unlike the others of its class")
            extraction = replace(extraction, cuts=[replace(extraction.cuts[0], quality=stray)])
        again[task.image.origin] = task, extraction
    return [again.get(task.image.origin, (task, extraction)) for task, extraction in extracted]


def _photos_for_patches(extracted: list[Extracted], recipe: Recipe, notes: list[str]) -> list[ExtractionTask]:
    by_source = defaultdict(list)
    for task, extraction in extracted:
        if extraction.cuts and task.image.grains and "grains" in task.image.roles:
            by_source[task.image.source].append((task, extraction))
    tasks = [task for photos in by_source.values() for task, _ in photos]
    if recipe.synthesis.patches is not None:
        return tasks if recipe.synthesis.patches else []
    chosen = set()
    for source, photos in by_source.items():
        by_reason = defaultdict(list)
        for label, reason, origins in choose_patches(photos):
            by_reason[reason].append(label)
            chosen |= origins
        notes += [
            f"{source}: grains of {', '.join(labels)} are pasted as patches, with their surroundings and "
            f"their own boxes, because {reason}."
            for reason, labels in by_reason.items()
        ]
    return [task for task in tasks if task.image.origin in chosen]


def _add(result: Harvest, task: ExtractionTask, extraction: Extraction, patches: Extracted | None) -> None:
    image, grains = task.image, task.image.grains
    if extraction.unreadable:
        result.skipped.append(Skipped(image.origin, extraction.unreadable))
        return
    result.readable.append(image)
    if extraction.background:
        result.backgrounds.append(BackgroundPhoto(image, extraction.background, str(task.cache_file)))
    labels = tuple(grain.label for grain in grains) or (image.label,)
    cutouts = [_cutout(task, index, labels[index], facts) for index, facts in enumerate(extraction.cuts)]
    if patches:
        _add_patches(result, *patches, cutouts)
    for cutout in () if patches else cutouts:
        if cutout.label and grains and cutout.facts.quality.accepted:
            result.box_margins[cutout.label].append(cutout.facts.box_margin)
        if "grains" in image.roles:
            accepted = result.cutouts if cutout.label else result.debris
            (accepted if cutout.facts.quality.accepted else result.rejected).append(cutout)
    for index, facts in enumerate(extraction.debris, len(extraction.cuts)):
        if facts.quality.accepted:
            result.debris.append(_cutout(task, index, None, facts))


def _add_patches(result: Harvest, task: ExtractionTask, extraction: Extraction, grains: list[Cutout]) -> None:
    for index, facts in enumerate(extraction.patches):
        own = tuple(grains[place] for place in facts.grains)
        result.patches.append(Patch(StoredCut(str(task.cache_file), index), task.image, facts, own))
    taken = {place for facts in extraction.patches for place in facts.grains}
    result.rejected += [grain for place, grain in enumerate(grains) if place not in taken]


def _cutout(task: ExtractionTask, index: int, label: str | None, facts: CutFacts) -> Cutout:
    return Cutout(StoredCut(str(task.cache_file), index), task.image.source, task.image.origin, label, facts)


def _crop_notes(result: Harvest) -> list[str]:
    kept, rejected = (
        Counter(each.label for each in part if each.label and not each.facts.box_xyxy)
        for part in (result.cutouts, result.rejected)
    )
    poor = [
        f"{label} ({kept[label]:,} of {kept[label] + count:,})"
        for label, count in rejected.items()
        if kept[label] < FEWEST_CROPS_KEPT * (kept[label] + count)
    ]
    note = f"Few crops could be cut out of {', '.join(poor)}. The pictures of the rejected ones say why."
    return [note] if poor else []


def _select(result: Harvest, recipe: Recipe) -> None:
    """Apply `max_grains_per_class` at random."""
    caps = {source.name: source.max_grains_per_class for source in recipe.sources}
    taken: Counter[tuple[str, str | None]] = Counter()

    def fits(grains: tuple[Cutout, ...]) -> bool:
        own, cap = Counter((grain.source, grain.label) for grain in grains), caps[grains[0].source]
        if cap and any(taken[key] + count > cap for key, count in own.items()):
            return False
        taken.update(own)
        return True

    result.cutouts.sort(key=lambda cutout: text_digest(recipe.seed, cutout.origin, cutout.pixels.index))
    result.patches.sort(key=lambda patch: text_digest(recipe.seed, patch.image.origin, patch.pixels.index))
    result.cutouts = [cutout for cutout in result.cutouts if fits((cutout,))]
    result.patches = [patch for patch in result.patches if fits(patch.grains)]
