"""The build: recipe, sources, cut-outs, split, synthesis, one COCO set."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import orjson
from pydantic import InstanceOf, PositiveInt

from pollensynth.arguments import checked
from pollensynth.cache import using_cache
from pollensynth.cluster import on_cluster
from pollensynth.dataset.annotations import as_annotations, write_annotations
from pollensynth.dataset.crops import write_crops
from pollensynth.dataset.folder import DEFAULT_PARENT, Dataset, open_dataset, own_files
from pollensynth.dataset.manifest import describe_build, splits_of
from pollensynth.dataset.plan import BuildPlan
from pollensynth.dataset.report import write_report
from pollensynth.digests import code_digest, text_digest
from pollensynth.errors import UserError
from pollensynth.grains.harvest import Harvest, harvest
from pollensynth.grains.model_labels import label_with_model
from pollensynth.recipe import Recipe, SourceSpec, load_recipe
from pollensynth.sources.collect import collect_sources
from pollensynth.sources.source import Collection, Credit, Source
from pollensynth.splitting.assign import Assignment, assign_splits
from pollensynth.splitting.groups import (
    distinct_images,
    find_duplicates,
    find_groups,
)
from pollensynth.staging import drafts_of, refuse_nesting, staged
from pollensynth.storage import move, no_room, room_in
from pollensynth.synthesis.picture import Picture
from pollensynth.synthesis.plan import DRAWN_SOURCE, plan_drawn_scenes, plan_scenes
from pollensynth.synthesis.scale import OutputScale, choose_scale
from pollensynth.synthesis.scenes import write_scenes
from pollensynth.synthesis.tiles import plan_tiles, write_tiles
from pollensynth.taxonomy import POLLEN

SCENE_BYTES_PER_PX, GRAIN_BYTES = 0.3, 1500  # on the high side, with the completion records


@checked
def build(
    recipe: InstanceOf[Recipe] | str | Path,
    out: str | Path | None = None,
    workers: PositiveInt | None = None,
    strict: bool = False,
    cluster: str | None = None,
) -> Dataset:
    """Fetch a recipe's sources, cut the grains out, and write one COCO set of scenes and photos.

    Args:
        recipe: A recipe's file, the name of a shipped one such as "demo", or what `load_recipe` gives.
        out: The set's folder. By default, data/<name>.
        workers: How many processes to use. By default, one for each core. The bytes do not depend on it.
        strict: Whether an optional source that cannot be had, or an unexpected label, is an error.
        cluster: The address of a Dask scheduler to share the work out.

    Returns:
        The set, which stands for its folder wherever one is asked for.

    Example:
        >>> dataset = pollensynth.build_dataset("demo")
    """
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    out = Path(out or DEFAULT_PARENT / recipe.name)
    with on_cluster(cluster, recipe.local_paths, out):
        _write_set(recipe, out, workers, strict)
    return open_dataset(out)


def _write_set(recipe: Recipe, out: Path, workers: int | None, strict: bool) -> None:
    refuse_nesting(recipe.local_paths, out)
    with using_cache(), staged(out, own_files, "a dataset that pollensynth built") as root:
        _refuse_full_disk(recipe, out)
        plan = plan_build(recipe, workers, strict)
        draft = _draft_folder(recipe, plan, out)
        for split in splits_of([tile for photo in plan.photos for _, tile in photo.tiles]):
            (draft / "images" / split).mkdir(parents=True, exist_ok=True)
        tiles = write_tiles(plan.photos, draft / "images", workers)
        scenes = write_scenes(plan.scenes, plan.scale, recipe, draft / "images", workers)
        write_crops(root, plan, workers)
        _describe(root, draft, recipe, plan, tiles, scenes)
        move(draft / "images", root / "images")


def _draft_folder(recipe: Recipe, plan: BuildPlan, out: Path) -> Path:
    """It holds the images of an unfinished build of the very same inputs, if there was one."""
    inputs = recipe.model_dump_json(), plan.collection.class_names, plan.collection.images
    draft = drafts_of(out) / text_digest(code_digest(), *inputs)[:16]
    for other in set(draft.parent.glob("*")) - {draft}:
        shutil.rmtree(other, ignore_errors=True)
    return draft


def _describe(
    root: Path, draft: Path, recipe: Recipe, plan: BuildPlan, tiles: list[Picture], scenes: list[Picture]
) -> None:
    """Write the annotations, the manifest and the report."""
    pictures, collection = tiles + scenes, plan.collection
    for split in splits_of(pictures):
        write_annotations(root, split, pictures, collection, recipe)
    manifest = describe_build(recipe, plan, tiles, scenes)
    (root / "manifest.json").write_bytes(orjson.dumps(manifest, option=orjson.OPT_INDENT_2))
    splits = {
        split: as_annotations(draft, split, pictures, collection.class_names) for split in splits_of(pictures)
    }
    write_report(
        root / "report.html",
        recipe.name,
        splits,
        manifest=manifest,
        rejected=plan.found.rejected,
        crops=_crop_files(plan.found),
    )


def _crop_files(found: Harvest) -> dict[str, list[Path]]:
    paths, files = {image.origin: image.path for image in found.readable}, defaultdict(list)
    for cutout in found.cutouts:
        if cutout.label and not cutout.facts.box_xyxy:
            files[cutout.label].append(paths[cutout.origin])
    return files


def _refuse_full_disk(recipe: Recipe, out: Path) -> None:
    spec = recipe.synthesis
    needed = spec.images * (SCENE_BYTES_PER_PX * spec.size**2 + GRAIN_BYTES * sum(spec.grains) / 2)
    if needed - sum(path.stat().st_size for path in drafts_of(out).rglob("*.jpg")) > room_in(out):
        raise no_room(f"{spec.images:,} scenes (about {needed / 1e9:,.1f} GB)", out)


def plan_build(recipe: Recipe, workers: int | None = None, strict: bool = False) -> BuildPlan:
    if recipe.synthesis.drawn:
        return _plan_drawn_build(recipe)
    collection = collect_sources(recipe, workers, strict)
    label_with_model(collection, _find_candidates)
    found = harvest(distinct_images(collection.images), recipe, workers)
    _refuse_empty(found, recipe)
    duplicates = find_duplicates(collection.images, workers, recipe.split.reshots)
    assignment = assign_splits(found, find_groups(collection.images, duplicates), recipe)
    scale = choose_scale(found, recipe.synthesis)
    photos = plan_tiles(found.readable, assignment, scale, recipe.synthesis.size)
    real = Counter(
        (instance.region.label, tile.split)
        for photo in photos
        for _, tile in photo.tiles
        for instance in tile.instances
        if not instance.region.crowd
    )
    scenes = plan_scenes(found, assignment, scale, real, recipe) if recipe.synthesis.images else []
    return BuildPlan(collection, found, duplicates, assignment, scale, photos, scenes)


def _find_candidates(
    photos: Sequence[Path], sample: Sequence[Path], grain_px: float | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    from pollensynth.inference.harvesting import find_candidates  # late, as crops and boxes need no torch

    return find_candidates(photos, sample, grain_px)


def _plan_drawn_build(recipe: Recipe) -> BuildPlan:
    spec = SourceSpec(name=DRAWN_SOURCE, use=DRAWN_SOURCE)
    checksum = "sha256:" + text_digest(DRAWN_SOURCE, recipe.seed)
    source = Source(spec, [], Credit("Drawn by pollensynth", "MIT"), {"checksum": checksum})
    collection = Collection([source], [POLLEN], roles={POLLEN: POLLEN})
    scale = OutputScale(recipe.synthesis.grain_px or 0, None, {})
    scenes = plan_drawn_scenes(recipe, scale.grain_px)
    return BuildPlan(collection, Harvest(), [], Assignment({}, {}, []), scale, [], scenes)


def _refuse_empty(found: Harvest, recipe: Recipe) -> None:
    has_boxes = any(image.joins_set and image.grains for image in found.readable)
    if not recipe.synthesis.images and not has_boxes:
        raise UserError(
            "synthesis.images is 0 and no source has photos with boxes, so the set would be empty."
        )
    if recipe.synthesis.images and not found.kept:
        reasons = Counter(cutout.facts.quality.weakness for cutout in found.rejected)
        reasons.update(entry.reason for entry in found.skipped)
        detail = "".join(f"; {count} {reason}" for reason, count in reasons.most_common(3))
        if fields := sum(image.kind == "field" and not image.grains for image in found.readable):
            detail += f"; any-pollen found none in {fields:,} photos, whose grains need points or boxes"
        remedy = (
            "set synthesis.images to 0 to use the photos alone" if has_boxes else "check the sources' paths"
        )
        raise UserError(f"There are no grains to paste{detail}. Add a source of grains, or {remedy}.")
