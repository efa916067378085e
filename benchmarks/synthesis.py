"""Scenes a second, with labels and files, against only writing them and against two ways of compositing.

    python benchmarks/synthesis.py [--recipe FILE] [--scenes 2000] [--variety 0.5]

640 px and 12 grains a scene. Rates are by CPU time, but that of two workers is by the clock.
The baselines need scikit-image with Shapely, and albumentations.
"""

import argparse
import importlib.util
import os
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import orjson
from joblib import cpu_count
from PIL import Image

from pollensynth.build import plan_build
from pollensynth.dataset.annotations import write_annotations
from pollensynth.dataset.plan import BuildPlan
from pollensynth.images import JPEG_QUALITY, encode_jpeg, read_rgb
from pollensynth.recipe import Recipe, SynthesisSpec, load_recipe
from pollensynth.synthesis.plan import Paste, ScenePlan
from pollensynth.synthesis.scenes import write_scenes
from pollensynth.synthesis.sprites import load_sprite

SIDE, BASELINE_SCENES = 640, 40
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def ours(plan: BuildPlan, recipe: Recipe, workers: int, root: Path) -> None:
    for split in "train", "val":
        (root / "images" / split).mkdir(parents=True)
    pictures = write_scenes(plan.scenes, plan.scale, recipe, root / "images", workers)
    for split in "train", "val":
        write_annotations(root, split, pictures, plan.collection, recipe)


@cache
def rgba_of(paste: Paste) -> np.ndarray:
    """The baselines get their cut-outs ready in memory, at about the size that they are pasted at."""
    return load_sprite(paste.cutout.pixels, paste.size_range[1]).levels[0]


def with_pillow(scene: ScenePlan, background: np.ndarray, file: Path, rng: np.random.Generator) -> None:
    """Every grain gets a layer and a mask of the whole canvas, whose contour becomes its polygon."""
    from shapely import Polygon
    from skimage.measure import find_contours

    canvas, entries = Image.fromarray(background).convert("RGBA"), []
    for paste in (each for each in scene.pastes if each.cutout.label):
        grain = Image.fromarray(rgba_of(paste)).rotate(rng.uniform(0, 360), Image.BILINEAR, expand=True)
        grain = grain.resize([round(side * rng.uniform(0.7, 0.9)) for side in grain.size])
        layer = Image.new("RGBA", canvas.size)
        layer.paste(grain, rng.integers(SIDE - 64, size=2).tolist())
        canvas = Image.composite(layer, canvas, alpha := layer.getchannel("A"))
        for contour in find_contours(np.pad(np.asarray(alpha) > 127, 1), 0.5):
            outline = Polygon(contour[:, ::-1] - 1).simplify(1)
            entries.append([outline.bounds, outline.area, list(outline.exterior.coords)])
    canvas.convert("RGB").save(file, quality=JPEG_QUALITY)
    file.with_suffix(".json").write_bytes(orjson.dumps(entries))


def with_albumentations(
    scene: ScenePlan, background: np.ndarray, file: Path, rng: np.random.Generator
) -> None:
    import albumentations

    from pollensynth.formats.masks import mask_polygons

    turn, elements = albumentations.Affine(scale=(0.7, 0.9), rotate=(0, 360), fit_output=True, p=1), []
    for number, paste in enumerate((each for each in scene.pastes if each.cutout.label), 1):
        rgba = turn(image=rgba_of(paste))["image"]
        elements.append(
            {"image": rgba[..., :3], "mask": (rgba[..., 3] > 127).view(np.uint8), "mask_id": number}
        )
    overlay = albumentations.OverlayElements(p=1)
    result = overlay(image=background, mask=np.zeros((SIDE, SIDE), np.uint8), overlay_metadata=elements)
    entries = [mask_polygons((result["mask"] == each["mask_id"]).view(np.uint8), 0, 0) for each in elements]
    file.write_bytes(encode_jpeg(result["image"]))
    file.with_suffix(".json").write_bytes(orjson.dumps(entries, option=orjson.OPT_SERIALIZE_NUMPY))


def rate(work: Callable[[], object], count: int, clock: Callable[[], float] = time.process_time) -> float:
    started = clock()
    work()
    return count / (clock() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default=Path(__file__).with_name("72class.yaml"))
    parser.add_argument("--scenes", type=int, default=2000)
    parser.add_argument("--variety", type=float, default=SynthesisSpec().variety)
    options = parser.parse_args()
    settings = f"synthesis={{images: {options.scenes}, grains: [12, 12], variety: {options.variety}}}"
    recipe = load_recipe(options.recipe, [settings])
    plan, rng = plan_build(recipe), np.random.default_rng(0)
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        rates = {"Ours, one worker": rate(partial(ours, plan, recipe, 1, root), options.scenes)}
        scenes = [
            read_rgb(path) for path in sorted(root.glob("images/*/*.jpg"))[:: options.scenes // 200 or 1]
        ]
        rates["Only encoding and writing"] = rate(
            lambda: [(root / f"{i}.jpg").write_bytes(encode_jpeg(each)) for i, each in enumerate(scenes * 3)],
            3 * len(scenes),
        )
        jobs = [
            (scene, scenes[0], root / f"b{scene.number}.jpg", rng) for scene in plan.scenes[:BASELINE_SCENES]
        ]
        for title, library, draw in (
            ("Pillow", "shapely", with_pillow),
            ("Overlay", "albumentations", with_albumentations),
        ):
            if importlib.util.find_spec(library):
                # The first pass loads the cut-outs.
                rates[title] = max(
                    rate(lambda draw=draw: [draw(*job) for job in jobs], len(jobs)) for _ in "12"
                )
        if cpu_count() > 1:
            again = partial(ours, plan, recipe, 2, root / "again")
            rates["Ours, two workers"] = rate(again, options.scenes, time.perf_counter)
    for title, each in rates.items():
        print(f"| {title} | {each:,.1f} | {rates['Ours, one worker'] / each:.2f} |")


if __name__ == "__main__":
    main()
