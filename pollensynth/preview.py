"""A quick look at what a recipe will give, without building it."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from pollensynth.build import plan_build
from pollensynth.cache import using_cache
from pollensynth.console import say
from pollensynth.dataset.folder import DEFAULT_PARENT
from pollensynth.dataset.plan import BuildPlan
from pollensynth.dataset.sheets import own_sheets, write_sheets
from pollensynth.dataset.thumbnails import (
    Thumbnail,
    cutout_thumbnail,
    draw_box,
    interleave,
    patch_thumbnail,
    rejected_sample,
)
from pollensynth.errors import UserError
from pollensynth.grains.harvest import Cutout, Patch
from pollensynth.images import fit
from pollensynth.parallel import read_ahead
from pollensynth.recipe import Recipe, load_recipe
from pollensynth.staging import staged
from pollensynth.synthesis.picture import Picture
from pollensynth.synthesis.plan import DRAWN_SOURCE
from pollensynth.synthesis.scenes import batch_by_background, draw_batch

CUTOUT_SIDE, CUTOUTS_PER_CLASS = 124, 12
SCENE_SIDE, SCENES, BACKGROUNDS = 522, 12, 4


def preview(
    recipe: Recipe | str | Path, out: str | Path | None = None, workers: int | None = None
) -> list[Path]:
    """Write contact sheets of cut-outs and scenes into `out`, by default data/<name>-preview."""
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    out = Path(out or DEFAULT_PARENT / f"{recipe.name}-preview")
    if not recipe.synthesis.images:
        raise UserError(f"{recipe.name}: synthesis.images is 0, so nothing is cut out or pasted. Raise it.")
    with using_cache(), staged(out, replaceable=own_sheets, what="an earlier preview") as root:
        plan = plan_build(recipe, workers)
        names = [
            *write_sheets(root, "cutouts", {} if recipe.synthesis.drawn else _accepted(plan), CUTOUT_SIDE),
            *write_sheets(root, "rejected", _rejected(plan.found.rejected), CUTOUT_SIDE),
            *write_sheets(root, "scenes", _scenes(plan, recipe), SCENE_SIDE),
        ]
    for note in plan.collection.notes + plan.found.notes:
        say(note)
    for entry in plan.collection.skipped + plan.found.skipped:
        say(f"Skipped {entry.origin}: {entry.reason}")
    return [out / name for name in names]


def _accepted(plan: BuildPlan) -> dict[str, list[Thumbnail]]:
    """A row for each class, in even steps from its best cut-out to its worst, and on through its patches."""
    by_class: dict[str | None, list[Cutout | Patch]] = defaultdict(list)
    for cutout in sorted(plan.found.cutouts, key=lambda cutout: -cutout.facts.quality.score):
        by_class[cutout.label].append(cutout)
    kept, rejected = (Counter(each.label for each in part) for part in (plan.found.kept, plan.found.rejected))
    for patch in plan.found.patches:
        for label in {grain.label for grain in patch.grains}:
            by_class[label].append(patch)
    rows = {}
    for name in plan.collection.class_names:
        own = by_class[name]
        steps = np.linspace(0, len(own) - 1, min(len(own), CUTOUTS_PER_CLASS)).round().astype(int)
        title = f"{name}: {kept[name]:,} kept, {rejected[name]:,} rejected"
        rows[title] = [own[step] for step in steps]
    return dict(zip(rows, read_ahead(_thumbnails, rows.values()), strict=True))


def _thumbnails(cutouts: list[Cutout | Patch]) -> list[Thumbnail]:
    return [
        patch_thumbnail(each, CUTOUT_SIDE) if isinstance(each, Patch) else cutout_thumbnail(each, CUTOUT_SIDE)
        for each in cutouts
    ]


def _rejected(cutouts: list[Cutout]) -> dict[str, list[Thumbnail]]:
    totals = Counter(cutout.facts.quality.weakness for cutout in cutouts)
    rows = defaultdict(list)
    for cutout in rejected_sample(cutouts):
        reason, thumbnail = cutout.facts.quality.weakness, cutout_thumbnail(cutout, CUTOUT_SIDE)
        rows[f"{reason}: {totals[reason]:,}"].append(replace(thumbnail, caption=cutout.label or "debris"))
    return rows


def _scenes(plan: BuildPlan, recipe: Recipe) -> dict[str, list[Thumbnail]]:
    """Scenes of the build itself, on few backgrounds, as cleaning one is the slow part."""
    batches = batch_by_background(plan.scenes)
    batches = interleave(batches, lambda b: (b[0].split, b[0].source))[:BACKGROUNDS]
    rows = defaultdict(list)
    for drawn in read_ahead(
        lambda own: [*draw_batch(own[: SCENES // len(batches)], plan.scale, recipe)], batches
    ):
        for picture, pixels in drawn:
            slide = "a drawn slide" if picture.origin.startswith(f"{DRAWN_SOURCE}/") else picture.origin
            rows[f"{picture.split}, on {slide}"].append(_scene_thumbnail(picture, pixels))
    return rows


def _scene_thumbnail(picture: Picture, pixels: np.ndarray) -> Thumbnail:
    small = fit(pixels, SCENE_SIDE, enlarge=True)
    for instance in picture.instances:
        draw_box(small, np.multiply(instance.region.box_xyxy, SCENE_SIDE / max(picture.size)).tolist())
    return Thumbnail(small, f"{picture.file_name}: {len(picture.instances)} grains", picture.origin)
