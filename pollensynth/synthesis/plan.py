"""Deciding what goes into every scene, before any is drawn."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import numpy as np

from pollensynth.errors import UserError
from pollensynth.grains.harvest import Backdrop, Cutout, Harvest
from pollensynth.recipe import Recipe, Split, SynthesisSpec
from pollensynth.splitting.assign import Assignment
from pollensynth.synthesis.frequencies import apportion, plan_counts
from pollensynth.synthesis.scale import Scale

T = TypeVar("T")

SIDES: tuple[Split, Split] = ("train", "val")
ONE_TAXON_SHARE = 0.5  # of scenes, as on a reference slide; the others mix taxa
MIN_SCENES_PER_CLASS = 8  # a rare class is spread over this many, if it has the instances
REAL_DEBRIS, DRAWN_DEBRIS = 1, 1  # pieces in a scene, in units of the recipe's `debris`
DIRTY_SHARE, DIRTY_FACTOR = 0.15, 6  # this share of the scenes has so many times more
MIN_BOX_MARGIN = 0.02  # below this, a source's boxes count as tight


@dataclass(frozen=True, slots=True)
class Paste:
    cutout: Cutout
    group: str
    size_range: tuple[float, float]
    box_margin: float  # added to each side of its box, as a share of its size


@dataclass(frozen=True)
class ScenePlan:
    number: int  # with the recipe's seed, this seeds the scene
    split: Split
    backdrop: Backdrop
    pastes: list[Paste]
    drawn_debris: int  # how many pieces
    grain_px: float


@dataclass
class _Pool:
    """Grains and backgrounds that may meet: those of one split and one kind of lighting."""

    split: Split
    backdrops: list[Backdrop] = field(default_factory=list)
    pastes: dict[str | None, list[Paste]] = field(default_factory=lambda: defaultdict(list))


def plan_scenes(
    found: Harvest, assignment: Assignment, scale: Scale, real: Counter[tuple[str, Split]], recipe: Recipe
) -> list[ScenePlan]:
    """`real` counts the boxes that photos bring to the set, by class and split."""
    spec = recipe.synthesis
    pools = _pools(found, assignment, scale, spec)
    labels = sorted({label for pool in pools for label in pool.pastes if label})
    counts = _counts_by_pool(pools, labels, real, recipe)
    rng = np.random.default_rng(recipe.seed)
    plans: list[ScenePlan] = []
    for pool, wanted, scenes in zip(pools, counts, _scenes_by_pool(counts, spec.images), strict=True):
        backdrops, debris = _endless(pool.backdrops, rng), _endless(pool.pastes[None], rng)
        for pastes in _deal(pool, labels, wanted, scenes, spec.grains, rng):
            pastes += islice(debris, rng.geometric(1 / (1 + spec.debris * REAL_DEBRIS)) - 1)
            backdrop = next(backdrops)
            littered = bool(pool.pastes[None]) and not backdrop.ground.dark_field
            mean = spec.debris * DRAWN_DEBRIS * littered * (DIRTY_FACTOR if rng.random() < DIRTY_SHARE else 1)
            drawn = int(rng.geometric(1 / (1 + mean)) - 1)
            plans.append(ScenePlan(len(plans) + 1, pool.split, backdrop, pastes, drawn, scale.grain_px))
    return plans


def _pools(found: Harvest, assignment: Assignment, scale: Scale, spec: SynthesisSpec) -> list[_Pool]:
    pools: dict[tuple[Split | None, bool], _Pool] = {}
    for backdrop in found.backdrops:
        if (split := assignment.splits.get(backdrop.image.origin)) in SIDES and split:
            pools.setdefault((split, backdrop.ground.dark_field), _Pool(split)).backdrops.append(backdrop)
    if not pools:
        raise UserError(
            "There is nothing to paste the grains on. Add a source with `format: backgrounds` (a folder of "
            "photos with no pollen), or one of photos with boxes, such as `use: cretan`."
        )
    margins = _box_margins(found.box_margins, spec.box_margin)
    for cutout in found.cutouts + found.debris:
        if pool := pools.get((assignment.splits.get(cutout.origin), cutout.facts.dark_field)):
            group, margin = assignment.groups[cutout.origin], margins[cutout.label]
            pool.pastes[cutout.label].append(Paste(cutout, group, scale.size_range(cutout), margin))
    if usable := [pools[key] for key in sorted(pools) if any(pools[key].pastes)]:
        return usable
    raise UserError(
        "No grain has a background that it can go on. A grain needs one from its own split, and dark-field "
        "grains need dark-field backgrounds. Add a source with `format: backgrounds` that fits."
    )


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
    pools: list[_Pool], labels: list[str], real: Counter[tuple[str, Split]], recipe: Recipe
) -> np.ndarray:
    """Pastes of shape (pools, classes)."""
    spec = recipe.synthesis
    stock = np.array([[len(pool.pastes.get(label, ())) for label in labels] for pool in pools])
    on_side = np.array([[pool.split == side for side in SIDES] for pool in pools])
    boxes = np.array([[real[label, side] for side in SIDES] for label in labels])
    budget = spec.images * sum(spec.grains) // 2
    by_side = plan_counts(boxes, stock.T @ on_side, budget, spec.imbalance, recipe.split.val)
    counts = np.zeros_like(stock)
    for (index, side), wanted in np.ndenumerate(by_side):
        counts[:, index] += apportion(stock[:, index] * on_side[:, side], wanted)
    return counts


def _scenes_by_pool(counts: np.ndarray, images: int) -> np.ndarray:
    """In proportion to the pastes, but one at least for each pool that has any."""
    totals = counts.sum(axis=1)
    first = (totals > 0) * (images >= len(totals))
    return first + apportion(totals, images - first.sum()) if totals.any() else totals


def _deal(
    pool: _Pool,
    labels: list[str],
    wanted: np.ndarray,
    scenes: int,
    limits: tuple[int, int],
    rng: np.random.Generator,
) -> Iterator[list[Paste]]:
    """Deal the wanted pastes out to scenes, in runs of one taxon, using each cut-out equally often."""
    left = apportion(wanted, int(np.clip(wanted.sum(), scenes * limits[0], scenes * limits[1])))
    longest_run = np.maximum(left // MIN_SCENES_PER_CLASS, 1)
    decks = [_endless(pool.pastes.get(label, []), rng) for label in labels]
    for size in _scene_sizes(int(left.sum()), scenes, limits, rng):
        one_taxon = rng.random() < ONE_TAXON_SHARE
        pastes: list[Paste] = []
        while len(pastes) < size:
            index = int(np.searchsorted(left.cumsum(), rng.integers(left.sum()), side="right"))
            run = min(
                size if one_taxon else rng.geometric(0.4), size - len(pastes), longest_run[index], left[index]
            )
            left[index] -= run
            pastes += [next(decks[index]) for _ in range(run)]
        yield pastes


def _scene_sizes(total: int, scenes: int, limits: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Grains per scene: evenly spread between the limits, then nudged to add up to `total`."""
    sizes = rng.integers(limits[0], limits[1] + 1, scenes)
    while gap := total - sizes.sum():
        movable = np.flatnonzero(sizes < limits[1] if gap > 0 else sizes > limits[0])
        sizes[rng.permutation(movable)[: abs(gap)]] += np.sign(gap)
    return sizes


def _endless(items: list[T], rng: np.random.Generator) -> Iterator[T]:
    while items:
        yield from (items[index] for index in rng.permutation(len(items)))
