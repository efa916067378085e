"""Drawing the planned scenes, and measuring their labels. A stamp is a sprite as it was turned and placed."""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from pollensynth.formats.annotations import Region
from pollensynth.grains.optics import shine
from pollensynth.recipe import Light, Recipe
from pollensynth.synthesis.backgrounds import CLEARANCE_STEP, Background, clean_background, plain_slide
from pollensynth.synthesis.camera import WildCamera, usual_camera
from pollensynth.synthesis.canvas import Canvas, Grain, Look, framed_mask, overlap
from pollensynth.synthesis.chance import blur
from pollensynth.synthesis.dirt import Dirt, letter
from pollensynth.synthesis.drawn_debris import PIECES, drawn_piece
from pollensynth.synthesis.drawn_grains import lay_drawn_grains, random_look
from pollensynth.synthesis.layout import Layout
from pollensynth.synthesis.patches import paste_patches
from pollensynth.synthesis.picture import Instance, Picture, write_pictures
from pollensynth.synthesis.plan import ScenePlan
from pollensynth.synthesis.scale import OutputScale
from pollensynth.synthesis.slides import draw_slide, field_stop
from pollensynth.synthesis.sprites import Pose, density_curve, load_sprite, mask_of
from pollensynth.taxonomy import IMPURITY

SCENES_PER_BATCH, DRAWN_SCENES_PER_BATCH = 1000, 50

VARIED_TRIES = 3
SIZE_JITTER = 0.08
MAX_STRETCH = 0.08
MAX_DEBRIS_DENSITY = 4  # times its own
DEBRIS_CLUSTERING = 0.3
SMALLEST_DEBRIS = 0.25  # of the drawn pieces, in grain sizes
STAIN_SPREAD = 0.15  # log standard deviation of the optical density, between scenes and again within one
DEFOCUS_SHARE = 0.3
MAX_DEFOCUS = 0.025  # blur radius, as a share of the grain's size


def write_scenes(
    plans: list[ScenePlan], scale: OutputScale, recipe: Recipe, folder: Path, workers: int | None = None
) -> list[Picture]:
    """Write each scene to `folder/<split>/`."""
    draw = partial(draw_batch, scale=scale, recipe=recipe)
    pictures = write_pictures(draw, batch_by_background(plans), folder, workers, "Pasting")
    return sorted(pictures, key=lambda picture: picture.file_name)


def batch_by_background(plans: list[ScenePlan]) -> list[list[ScenePlan]]:
    """Cleaning a photo costs as much as dozens of scenes, so the scenes on it are drawn together."""
    by_background = defaultdict(list)
    for plan in plans:
        key = plan.origin if plan.background else (plan.split, plan.number // DRAWN_SCENES_PER_BATCH)
        by_background[key].append(plan)
    return [
        shared[start : start + SCENES_PER_BATCH]
        for shared in by_background.values()
        for start in range(0, len(shared), SCENES_PER_BATCH)
    ]


def draw_batch(
    plans: list[ScenePlan], scale: OutputScale, recipe: Recipe
) -> Iterator[tuple[Picture, np.ndarray]]:
    """Scenes that share a background, with their pixels."""
    spec, photo = recipe.synthesis, plans[0].background
    background = clean_background(photo, scale.factor_of(photo.image), spec.size) if photo else None
    for plan in plans:
        pixels, instances, debris = render_scene(plan, background, spec.size, spec.clustering, recipe.seed)
        name, size = f"scene-{plan.number:06}.jpg", (spec.size, spec.size)
        yield Picture(name, plan.split, size, True, plan.source, plan.origin, instances, debris), pixels


def render_scene(
    plan: ScenePlan, background: Background | None, side: int, clustering: float, seed: int
) -> tuple[np.ndarray, list[Instance], tuple[Region, ...]]:
    """The scene's pixels, grains and debris. They depend on the arguments alone."""
    rng = np.random.default_rng([seed, plan.number])
    window = background.window(side, rng) if background else None
    if plan.slide:
        window = plain_slide(plan.slide.facts.slide, side, rng)
    if window and plan.patches:
        instances = paste_patches(window, plan.patches, rng)
        return usual_camera(window.pixels, rng), instances, ()
    for _ in range(VARIED_TRIES if plan.varied or not window else 0):
        canvas, look = _varied_slide(plan, window, side, clustering, rng)
        pixels, grains = _photograph(canvas, look, rng)
        # A cut-out that dirt or glare hides would be missing from its class's planned count.
        if not window or len(grains) == len(canvas.grains):
            break
    else:
        assert window
        canvas = Canvas(window.pixels)
        _paste(canvas, window.clearance, plan, clustering, rng)
        pixels, grains = usual_camera(canvas.pixels, rng), canvas.grains
    return pixels, [each for grain in grains for each in grain.instance(side)], tuple(canvas.debris)


def _varied_slide(
    plan: ScenePlan, window: Background | None, side: int, clustering: float, rng: np.random.Generator
) -> tuple[Canvas, Look]:
    look = Look(plan.light, plan.grain_px, True) if plan.light else random_look(plan.grain_px, rng)
    slide, stop = draw_slide(look, side, window, rng), field_stop(side, rng)
    canvas, clearance = Canvas(slide.pixels), slide.clearance
    if stop is not None:
        clearance = clearance * (stop[::CLEARANCE_STEP, ::CLEARANCE_STEP] > 0.9)
    dirt = Dirt(look, canvas, plan.dirt, rng)
    clean = canvas.pixels.copy()
    dirt.lay_under()
    canvas.keep_bare()
    if look.lighting == "reflected":  # what lies beneath a grain cannot hide it
        clean = canvas.pixels.copy()
    if plan.light:
        _paste(canvas, clearance, plan, clustering, rng)
    else:
        lay_drawn_grains(canvas, clearance, look, plan, clustering, rng)
    dirt.lay_over()
    canvas.bury(clean)
    if stop is not None:
        canvas.add(cv2.cvtColor(stop, cv2.COLOR_GRAY2RGB), None, 0, 0, hides=True)
    letter(canvas, look, rng)
    return canvas, look


def _photograph(canvas: Canvas, look: Look, rng: np.random.Generator) -> tuple[np.ndarray, list[Grain]]:
    """Through a wild camera, with the grains that can still be seen."""
    assert canvas.bare is not None
    camera = WildCamera(look, canvas.bare, rng)
    exposed = camera.expose(canvas.pixels)
    grains = canvas.visible_grains(exposed, camera.expose(canvas.bare), camera.noise)
    return camera.finish(exposed), grains


def _paste(
    canvas: Canvas, clearance: np.ndarray, plan: ScenePlan, clustering: float, rng: np.random.Generator
) -> None:
    """The plan's cut-outs and drawn pieces."""
    side = canvas.side
    layout = Layout(side, clearance, len(plan.pastes) + plan.drawn_debris, rng)
    log_stain = rng.normal(0, STAIN_SPREAD)
    # Grains of one taxon are alike in size, so within a scene they take one place in their size range.
    places = {paste.cutout.label: rng.random() for paste in plan.pastes}
    for paste in plan.pastes:
        sprite = load_sprite(paste.cutout.pixels, paste.size_range[1])
        chance = clustering if paste.cutout.label else DEBRIS_CLUSTERING
        # A grain that finds no room tries again at its smallest, so that its class keeps its planned count.
        for place in places[paste.cutout.label], 0:
            pose = _random_pose(paste.size_range, place, rng)
            if (centre := layout.place(sprite.radii_at(pose), chance)) is not None:
                break
        if centre is not None:
            stamp, x, y = sprite.draw(pose, centre)
            if paste.cutout.label:
                transmittance = _vary_grain(stamp, pose.size_px, log_stain, rng)
                labels = paste.cutout.label, paste.box_margin, paste.cutout.origin, paste.group
                canvas.grains.append(Grain(mask_of(stamp), x, y, *labels))
            else:
                transmittance = _vary_debris(stamp, rng)
                canvas.debris += _debris_region(IMPURITY, stamp, x, y, side)
            _blend(canvas.pixels, transmittance, x, y, paste.cutout.facts.light)
    for number in rng.integers(PIECES, size=plan.drawn_debris).tolist():
        sprite, largest, kind = drawn_piece(number)
        pose = _random_pose((SMALLEST_DEBRIS * plan.grain_px, largest * plan.grain_px), rng.random(), rng)
        if (centre := layout.place(sprite.radii_at(pose), DEBRIS_CLUSTERING, insist=False)) is not None:
            stamp, x, y = sprite.draw(pose, centre)
            _blend(canvas.pixels, cv2.cvtColor(stamp, cv2.COLOR_RGBA2RGB), x, y, "bright-field")
            canvas.debris += _debris_region(kind, stamp, x, y, side)


def _random_pose(size_range: tuple[float, float], place: float, rng: np.random.Generator) -> Pose:
    smallest, largest = size_range
    jitter, stretch, first, second, mirror = rng.random(5).tolist()
    size_px = smallest * (largest / smallest) ** place * math.exp((2 * jitter - 1) * SIZE_JITTER)
    along = cmath.rect(math.cosh(stretch * MAX_STRETCH), math.tau * first)
    across = cmath.rect(math.sinh(stretch * MAX_STRETCH), math.tau * second)
    return Pose(size_px, along, across) if mirror < 0.5 else Pose(size_px, across, along)


def _vary_grain(stamp: np.ndarray, size_px: float, log_stain: float, rng: np.random.Generator) -> np.ndarray:
    """The grain's transmittance with its own stain strength and focus."""
    curve = density_curve(rng.normal(log_stain, STAIN_SPREAD))
    transmittance = cv2.LUT(cv2.cvtColor(stamp, cv2.COLOR_RGBA2RGB), curve)
    if rng.random() < DEFOCUS_SHARE:
        return blur(transmittance, size_px * MAX_DEFOCUS * (0.2 + 0.8 * rng.random()))
    return transmittance


def _vary_debris(stamp: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few pieces must stand for all the dirt of other slides, so they take any density and tint."""
    if rng.random() < 0.5:
        grey, tint = cv2.cvtColor(stamp, cv2.COLOR_RGBA2GRAY), sorted(rng.normal(0, 0.3, 3).tolist())
        transmittance = cv2.merge([cv2.LUT(grey, density_curve(each)) for each in tint])
    else:
        transmittance = cv2.cvtColor(stamp, cv2.COLOR_RGBA2RGB)
    # Only shadows deepen: a highlight would turn into a lamp.
    return cv2.LUT(transmittance, density_curve(math.log(MAX_DEBRIS_DENSITY) * rng.random(), True))


def _blend(scene: np.ndarray, transmittance: np.ndarray, x: int, y: int, light: Light) -> None:
    shine(*overlap(scene, transmittance, x, y), light)


def _debris_region(kind: str, stamp: np.ndarray, x: int, y: int, side: int) -> list[Region]:
    mask, box = framed_mask(mask_of(stamp), x, y, side)
    return [Region(kind, box)] if mask.size else []
