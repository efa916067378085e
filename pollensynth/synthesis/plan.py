"""Deciding what goes into every scene, before any is drawn."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice, product
from typing import get_args

import numpy as np

from pollensynth.grains.harvest import BackgroundPhoto, Cutout, Harvest, Patch
from pollensynth.recipe import Light, Recipe, Split, SynthesisSpec
from pollensynth.splitting.assign import Assignment
from pollensynth.synthesis.balance import apportion, plan_counts
from pollensynth.synthesis.scale import OutputScale
from pollensynth.tiling import window_size

PASTED_SPLITS: tuple[Split, Split] = ("train", "val")
ONE_TAXON_SHARE = 0.5  # of scenes, as on a reference slide; the others mix taxa
MIN_SCENES_PER_CLASS = 8  # a rare class is spread over this many, if it has the instances
REAL_DEBRIS, DRAWN_DEBRIS = 1, 1  # pieces in a scene, in units of the recipe's `debris`
DIRTY_SHARE, DIRTY_FACTOR = 0.15, 6  # this share of the scenes has so many times more
DRAWN_SOURCE = "drawn"
USUAL_DEBRIS = SynthesisSpec().debris
MIN_BOX_MARGIN = 0.02  # below this, a source's boxes count as tight
# How often a grain is pasted. Beside its own photo, more would crowd the real grains out of training.
MOST_PASTES, MOST_PASTES_BESIDE_PHOTO = 200, 12
PATCH_COVER = 1.6  # the most that the bounds of a scene's patches add up to, as a share of it
SHORT_OF_PLAN = 0.9  # with fewer pastes than this share of those asked for, there are fewer scenes


@dataclass(frozen=True, slots=True)
class Paste:
    cutout: Cutout
    group: str
    size_range: tuple[float, float]
    box_margin: float  # added to each side of its box, as a share of its size
    most: int = MOST_PASTES  # how often it may be pasted


@dataclass(frozen=True, slots=True)
class PatchPaste:
    patch: Patch
    group: str
    factor: float  # output pixels for each of its photo's
    most: int


def _grains_of(pastes: Iterable[Paste], patches: Iterable[PatchPaste]) -> list[Cutout]:
    alone = [paste.cutout for paste in pastes if paste.cutout.label]
    return alone + [grain for paste in patches for grain in paste.patch.grains]


@dataclass(frozen=True)
class ScenePlan:
    number: int  # with the recipe's seed, this seeds the scene
    split: Split
    background: BackgroundPhoto | None  # None where the slide is drawn
    pastes: list[Paste]
    drawn_debris: int  # how many pieces
    grain_px: float
    varied: bool = False
    dirt: float = 0  # how much a varied scene is soiled, where 1 is usual
    grains: tuple[int, int] = (0, 0)  # the fewest and the most that are drawn, if it has no `light`
    box_margin: float = 0  # of those
    light: Light | None = None  # of its real grains; None where the grains are drawn too
    slide: Cutout | None = None  # with no background, the slide is drawn like the one that this grain lay on
    patches: tuple[PatchPaste, ...] = ()

    @property
    def cutouts(self) -> list[Cutout]:
        """Its real grains."""
        return _grains_of(self.pastes, self.patches)

    @property
    def source(self) -> str:
        if self.background:
            return self.background.image.source
        return self.slide.source if self.slide else DRAWN_SOURCE

    @property
    def origin(self) -> str:
        return self.background.image.origin if self.background else f"{DRAWN_SOURCE}/{self.number}"


@dataclass
class _Pool:
    """Grains and backgrounds that may meet: those of one split and one kind of lighting."""

    split: Split
    light: Light
    backgrounds: list[BackgroundPhoto]
    pastes: dict[str | None, list[Paste]] = field(default_factory=lambda: defaultdict(list))
    patches: list[PatchPaste] = field(default_factory=list)

    @property
    def grains(self) -> list[Cutout]:
        return _grains_of(chain(*self.pastes.values()), self.patches)

    def scenes(self, grain_px: float, rng: np.random.Generator) -> Iterator[ScenePlan]:
        """Empty and unnumbered, without end. Each background is used equally often."""
        empty = ScenePlan(0, self.split, None, [], 0, grain_px, light=self.light)
        for background in _shuffled_cycle(self.backgrounds, rng):
            yield replace(empty, background=background)
        for grain in _shuffled_cycle(self.grains, rng):
            yield replace(empty, slide=grain)


def plan_scenes(
    found: Harvest,
    assignment: Assignment,
    scale: OutputScale,
    real: Counter[tuple[str, Split]],
    recipe: Recipe,
) -> list[ScenePlan]:
    """`real` counts the boxes that photos bring to the set, by class and split.

    There are fewer scenes than the recipe asks for if its grains would be pasted too often.
    """
    spec, rng = recipe.synthesis, np.random.default_rng(recipe.seed)
    pools = _pools(found, assignment, scale, spec)
    if not pools:
        return []
    labels = sorted({cutout.label for pool in pools for cutout in pool.grains if cutout.label})
    budget, mean = spec.images * sum(spec.grains) // 2, sum(spec.grains) / 2
    alone, in_patches, is_limited = _counts_by_pool(pools, labels, real, budget, recipe)
    # Patches take more room than outlines, so they may crowd those into somewhat fewer scenes.
    room = max(spec.images - math.ceil(alone.sum() / (mean + spec.grains[1]) * 2), 0)
    plans = _patch_scenes(pools, labels, in_patches, room, scale.grain_px, spec, rng)
    images = spec.images - len(plans)
    if is_limited and alone.sum() < SHORT_OF_PLAN * images * mean:
        images = min(max(math.ceil(alone.sum() / mean), len(pools)), images)
    plans += _outline_scenes(pools, labels, alone, images, scale.grain_px, recipe, rng)
    return [replace(plan, number=number) for number, plan in enumerate(plans, 1)]


def _patch_scenes(
    pools: list[_Pool],
    labels: list[str],
    counts: np.ndarray,
    most: int,
    grain_px: float,
    spec: SynthesisSpec,
    rng: np.random.Generator,
) -> list[ScenePlan]:
    filled = [
        list(
            _filled_with_patches(
                _wanted_patches(pool, Counter(dict(zip(labels, own, strict=True))), rng), spec, rng
            )
        )
        for pool, own in zip(pools, counts.tolist(), strict=True)
    ]
    needed = np.array([len(own) for own in filled])
    shares = _scenes_by_pool(needed, most) if needed.sum() > most else needed
    return [
        replace(scene, patches=patches)
        for pool, own, count in zip(pools, filled, shares, strict=True)
        for patches, scene in zip(own[:count], pool.scenes(grain_px, rng), strict=False)
    ]


def _wanted_patches(pool: _Pool, left: Counter[str], rng: np.random.Generator) -> Iterator[PatchPaste]:
    """Those whose grains are mostly of classes that still lack pastes."""
    for paste in _within_limits(pool.patches, rng):
        if max(left.values()) <= 0:
            return
        own = Counter(grain.label or "" for grain in paste.patch.grains)
        if 2 * sum(min(count, max(left[label], 0)) for label, count in own.items()) >= own.total():
            left.subtract(own)
            yield paste


def _filled_with_patches(
    pastes: Iterator[PatchPaste], spec: SynthesisSpec, rng: np.random.Generator
) -> Iterator[tuple[PatchPaste, ...]]:
    scene: list[PatchPaste] = []
    grains, area, wanted = 0, 0.0, 0
    for paste in pastes:
        grains += (own := len(paste.patch.grains))
        area += (own_area := math.prod(window_size(paste.patch.facts.window, paste.factor)))
        if not scene or grains > wanted or area > PATCH_COVER * spec.size**2:
            yield from [tuple(scene)] if scene else []
            scene, grains, area, wanted = [], own, own_area, int(rng.integers(*spec.grains, endpoint=True))
        scene.append(paste)
    yield from [tuple(scene)] if scene else []


def _outline_scenes(
    pools: list[_Pool],
    labels: list[str],
    counts: np.ndarray,
    images: int,
    grain_px: float,
    recipe: Recipe,
    rng: np.random.Generator,
) -> list[ScenePlan]:
    spec = recipe.synthesis
    # Apart from `rng`, so that `variety` changes how the scenes look and not which grains they hold.
    varied = iter((np.random.default_rng([recipe.seed, 0, 1]).random(images) < spec.variety).tolist())
    dirt = 0 if recipe.debris_is_class else spec.debris / USUAL_DEBRIS
    plans: list[ScenePlan] = []
    for pool, wanted, count in zip(pools, counts, _scenes_by_pool(counts.sum(axis=1), images), strict=True):
        scenes, debris = pool.scenes(grain_px, rng), _shuffled_cycle(pool.pastes[None], rng)
        has_debris = pool.light == "bright-field" and bool(
            pool.pastes[None] or (dirt and not pool.backgrounds)
        )
        for pastes in _distribute(pool, labels, wanted, count, spec.grains, rng):
            pastes += islice(debris, rng.geometric(1 / (1 + spec.debris * REAL_DEBRIS)) - 1)
            mean = (
                spec.debris * DRAWN_DEBRIS * has_debris * (DIRTY_FACTOR if rng.random() < DIRTY_SHARE else 1)
            )
            drawn = int(rng.geometric(1 / (1 + mean)) - 1)
            plans.append(
                replace(next(scenes), pastes=pastes, drawn_debris=drawn, varied=next(varied), dirt=dirt)
            )
    return plans


def plan_drawn_scenes(recipe: Recipe, grain_px: float) -> list[ScenePlan]:
    """Each draws its own taxa, so train and val share none."""
    spec = recipe.synthesis
    train = spec.images - min(math.ceil(spec.images * recipe.split.val), spec.images - 1)
    dirt, margin = spec.debris / USUAL_DEBRIS, spec.box_margin or 0
    first = ScenePlan(1, "train", None, [], 0, grain_px, True, dirt, spec.grains, margin)
    return [
        replace(first, number=number, split="train" if number <= train else "val")
        for number in range(1, spec.images + 1)
    ]


def _pools(found: Harvest, assignment: Assignment, scale: OutputScale, spec: SynthesisSpec) -> list[_Pool]:
    splits, pools = assignment.splits, {}
    for split, light in product(PASTED_SPLITS, get_args(Light)):
        suited = [
            each for each in found.backgrounds if splits.get(each.image.origin) == split and each.suits(light)
        ]
        pools[split, light] = _Pool(split, light, suited)
    in_set = {
        image.origin for image in found.readable if image.joins_set and splits.get(image.origin) == "train"
    }

    def most(origin: str) -> int:
        return spec.max_pastes or (MOST_PASTES_BESIDE_PHOTO if origin in in_set else MOST_PASTES)

    def pool_of(cutout: Cutout) -> _Pool | None:
        split = splits.get(cutout.origin)
        return pools.get((split, cutout.facts.light)) if split else None

    margins = _box_margins(found.box_margins, spec.box_margin)
    for cutout in found.cutouts + found.debris:
        if pool := pool_of(cutout):
            group, sizes = assignment.groups[cutout.origin], scale.size_range(cutout)
            pool.pastes[cutout.label].append(
                Paste(cutout, group, sizes, margins[cutout.label], most(cutout.origin))
            )
    for patch in found.patches:
        if pool := pool_of(patch.grains[0]):
            origin, factor = patch.image.origin, scale.factor_of(patch.image)
            pool.patches.append(PatchPaste(patch, assignment.groups[origin], factor, most(origin)))
    return [pool for pool in pools.values() if any(pool.pastes) or pool.patches]


def _box_margins(measured: dict[str, list[float]], fixed: float | None) -> dict[str | None, float]:
    """Pasted grains are boxed as loosely as their class is in the photos, or else as the median class is."""
    if fixed is not None:
        return defaultdict(lambda: fixed)
    medians = {label: float(np.median(values)) for label, values in measured.items()}
    margins: dict[str | None, float] = {
        label: each * (each >= MIN_BOX_MARGIN) for label, each in medians.items()
    }
    usual = float(np.median(list(margins.values()) or [0]))
    return defaultdict(lambda: usual, margins)


def _counts_by_pool(
    pools: list[_Pool], labels: list[str], real: Counter[tuple[str, Split]], budget: int, recipe: Recipe
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Grains to paste alone and in patches, each of shape (pools, classes), and whether a limit was met."""
    stock, limits = np.zeros((2, len(pools), len(labels), 2), int)
    column = {label: index for index, label in enumerate(labels)}
    for row, pool in enumerate(pools):
        alone = ((0, paste.cutout, paste.most) for own in pool.pastes.values() for paste in own)
        in_patches = ((1, grain, paste.most) for paste in pool.patches for grain in paste.patch.grains)
        for method, grain, most in chain(alone, in_patches):
            if grain.label:
                stock[row, column[grain.label], method] += 1
                limits[row, column[grain.label], method] += most
    on_side = np.array([[pool.split == side for side in PASTED_SPLITS] for pool in pools])
    boxes = np.array([[real[label, side] for side in PASTED_SPLITS] for label in labels])
    stock_by_side, most_by_side = (each.sum(axis=2).T @ on_side for each in (stock, limits))
    by_side = plan_counts(
        boxes, stock_by_side, budget, recipe.synthesis.imbalance, recipe.split.val, most_by_side
    )
    counts = np.zeros_like(stock)
    for (index, side), wanted in np.ndenumerate(by_side):
        weights = limits[:, index] * on_side[:, side, None]
        counts[:, index] += apportion(weights.ravel(), wanted).reshape(-1, 2)
    return counts[..., 0], counts[..., 1], bool((by_side >= most_by_side)[most_by_side > 0].any())


def _scenes_by_pool(totals: np.ndarray, images: int) -> np.ndarray:
    """In proportion to the pastes, but one at least for each pool that has any."""
    first = (totals > 0) * (images >= len(totals))
    return first + apportion(totals, images - int(first.sum())) if totals.any() else totals


def _distribute(
    pool: _Pool,
    labels: list[str],
    wanted: np.ndarray,
    scenes: int,
    limits: tuple[int, int],
    rng: np.random.Generator,
) -> Iterator[list[Paste]]:
    """Share the wanted pastes out among scenes, in runs of one taxon, using each cut-out equally often."""
    left = apportion(wanted, int(np.clip(wanted.sum(), scenes * limits[0], scenes * limits[1])))
    longest_run = np.maximum(left // MIN_SCENES_PER_CLASS, 1)
    stocks = [pool.pastes.get(label, []) for label in labels]
    # Only the fewest grains that a scene must hold can call for more than the limits allow.
    cycles = [chain(_within_limits(own, rng), _shuffled_cycle(own, rng)) for own in stocks]
    for size in _scene_sizes(int(left.sum()), scenes, limits, rng):
        one_taxon = rng.random() < ONE_TAXON_SHARE
        pastes: list[Paste] = []
        while len(pastes) < size:
            index = int(np.searchsorted(left.cumsum(), rng.integers(left.sum()), side="right"))
            run = min(
                size if one_taxon else rng.geometric(0.4), size - len(pastes), longest_run[index], left[index]
            )
            left[index] -= run
            pastes += [next(cycles[index]) for _ in range(run)]
        yield pastes


def _scene_sizes(total: int, scenes: int, limits: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Grains per scene: evenly spread between the limits, then nudged to add up to `total`."""
    sizes = rng.integers(limits[0], limits[1] + 1, scenes)
    while gap := total - sizes.sum():
        movable = np.flatnonzero(sizes < limits[1] if gap > 0 else sizes > limits[0])
        sizes[rng.permutation(movable)[: abs(gap)]] += np.sign(gap)
    return sizes


def _within_limits[Limited: ("Paste", "PatchPaste")](
    pastes: list[Limited], rng: np.random.Generator
) -> Iterator[Limited]:
    """Round after round, until each has been used as often as it may."""
    rounds = 0
    while pastes := [paste for paste in pastes if paste.most > rounds]:
        rounds += 1
        yield from (pastes[index] for index in rng.permutation(len(pastes)))


def _shuffled_cycle[T](items: list[T], rng: np.random.Generator) -> Iterator[T]:
    while items:
        yield from (items[index] for index in rng.permutation(len(items)))
