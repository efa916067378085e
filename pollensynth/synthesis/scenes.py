"""Drawing the planned scenes on all cores, and writing them."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from pollensynth.recipe import Recipe
from pollensynth.synthesis.picture import Picture
from pollensynth.synthesis.plan import ScenePlan
from pollensynth.synthesis.plates import clean_plate
from pollensynth.synthesis.receipts import write_pictures
from pollensynth.synthesis.render import render_scene
from pollensynth.synthesis.scale import Scale

SCENES_PER_JOB = 1000


def write_scenes(
    plans: list[ScenePlan], scale: Scale, recipe: Recipe, folder: Path, workers: int | None = None
) -> list[Picture]:
    """Write each scene to `folder/<split>/`."""
    draw = partial(draw_batch, scale=scale, recipe=recipe)
    pictures = write_pictures(draw, batch_by_backdrop(plans), folder, workers, "Pasting")
    return sorted(pictures, key=lambda picture: picture.file_name)


def batch_by_backdrop(plans: list[ScenePlan]) -> list[list[ScenePlan]]:
    """Cleaning a photo costs as much as dozens of scenes, so the scenes on it are drawn together."""
    by_backdrop = defaultdict(list)
    for plan in plans:
        by_backdrop[plan.backdrop.image.origin].append(plan)
    return [
        shared[start : start + SCENES_PER_JOB]
        for shared in by_backdrop.values()
        for start in range(0, len(shared), SCENES_PER_JOB)
    ]


def draw_batch(plans: list[ScenePlan], scale: Scale, recipe: Recipe) -> Iterator[tuple[Picture, np.ndarray]]:
    """Scenes that share a backdrop, with their pixels."""
    spec, backdrop = recipe.synthesis, plans[0].backdrop
    photo = backdrop.image
    plate = clean_plate(backdrop, scale.factors.get(photo.source, 1), spec.size)
    for plan in plans:
        pixels, instances, debris = render_scene(plan, plate, spec.size, spec.clustering, recipe.seed)
        name, size = f"scene-{plan.number:06}.jpg", (spec.size, spec.size)
        yield Picture(name, plan.split, size, True, photo.source, photo.origin, instances, debris), pixels
