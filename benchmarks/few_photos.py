"""Whether the default build does better than a few boxed photos alone, at equal steps.

python benchmarks/few_photos.py OUT [--tune] [--labs LAB...] [--photos N...] [--seeds N...] [--steps N]
    [--classifier]

Each seed draws its own photos. The locator is trained with no classifier unless that is asked for, and is
scored on the lab's `-test` folder at the scale of its training photos, or with `--tune` on held-out photos.
It resumes.
"""

import argparse
import itertools
import json
import shutil
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from held_out import HELD, HERE

import pollensynth as ps
from pollensynth.boxes import to_xywh
from pollensynth.cli.tuning import tune_process
from pollensynth.dataset.thumbnails import interleave
from pollensynth.evaluation.scoring import detect_photos, evaluate, sum_up
from pollensynth.formats.annotations import AnnotatedImage, boxes_of
from pollensynth.recipe import load_recipe
from pollensynth.sources.boxed import read_boxed
from pollensynth.sources.collect import collect_sources
from pollensynth.taxonomy import POLLEN
from pollensynth.training.config import Config, load_config

DATA = HERE.parent.parent / "shared" / "data"
BUILDS = {"alone": ["synthesis.images=0"], "default": []}
TUNE_MAIZE_PHOTOS = 40


def photos_of(lab: str, tune: bool) -> tuple[list[AnnotatedImage], list[AnnotatedImage]]:
    """Those to draw from, and those to score on."""
    if lab == "Maize":
        photos = sorted(read_boxed(DATA / lab).images, key=lambda photo: photo.path.name)
        held = photos[:: len(photos) // TUNE_MAIZE_PHOTOS][:TUNE_MAIZE_PHOTOS]
    else:
        found = collect_sources(load_recipe(HERE / "transfer.yaml"), 1).images
        photos = [AnnotatedImage(each.path, each.size, each.regions) for each in found]
        held = [photo for photo in photos if any(part in photo.path.name for part in HELD)]
    if tune:
        return [photo for photo in photos if photo not in held], held
    return photos, read_boxed(DATA / f"{lab}-test").images


def write_recipe(photos: list[AnnotatedImage], count: int, seed: int, out: Path) -> Path:
    """For photos drawn at random, from each taxon's folder in turn."""
    shuffled = [photos[index] for index in np.random.default_rng(seed).permutation(len(photos))]
    chosen = interleave(shuffled, lambda photo: photo.path.parent)[:count]
    names = sorted({region.label for photo in chosen for region in photo.regions})
    coco = {
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
        "images": [{"id": number, "file_name": photo.path.name} for number, photo in enumerate(chosen)],
        "annotations": [
            {"image_id": number, "category_id": names.index(region.label), "bbox": box}
            for number, photo in enumerate(chosen)
            for region, box in zip(photo.regions, to_xywh(boxes_of(photo.regions)).tolist(), strict=True)
        ],
    }
    (out / "photos").mkdir(parents=True)
    for photo in chosen:
        (out / "photos" / photo.path.name).symlink_to(photo.path.resolve())
    (out / "photos" / "boxes.json").write_text(json.dumps(coco))
    (out / "lab.yaml").write_text(f"seed: {seed}\nsources: [{{format: coco, path: photos}}]\n")
    return out / "lab.yaml"


def measure(
    recipe: Path, overrides: list[str], test: list[AnnotatedImage], config: Config, seed: int
) -> dict:
    started, work = time.process_time(), recipe.parent
    dataset = ps.build_dataset(load_recipe(recipe, overrides), work / "set", workers=1)
    model = ps.train(dataset, config, work / "run", seed=seed)
    factor = dataset.manifest["scale"]["factors"]["photos"] * model.card.data.factor
    found, _ = detect_photos(model, test, factor)
    labels = {region.label for photo in test for region in photo.regions}
    names = [*model.class_names, *sorted(labels - set(model.class_names))]
    named = evaluate(model.policy, test, found, {name: index for index, name in enumerate(names)})
    unnamed = evaluate(model.policy, test, found, dict.fromkeys(labels, 0), agnostic=True)
    classes = dataset.manifest["classes"].values()
    return {
        "map50": sum_up(named, names, model).map50,
        "agnostic": sum_up(unnamed, [POLLEN], model).map50,
        "kept": sum(row["cutouts"] for row in classes),
        "rejected": sum(row["rejected"] for row in classes),
        "scenes": dataset.manifest["images"]["train"]["synthetic"],
        "cpu_seconds": time.process_time() - started,
    }


def print_table(results: dict[str, dict]) -> None:
    cells = defaultdict(list)
    for key, result in results.items():
        lab, photos, _, build = key.split("/")
        cells[lab, int(photos), build].append(result)
    print("| Lab | Photos | Build | mAP@.5 | By seed | Class-agnostic | Grains kept |\n" + "|---" * 7 + "|")
    for (lab, photos, build), runs in sorted(cells.items()):
        mean = {name: np.mean([run[name] for run in runs]) for name in runs[0]}
        seeds = ", ".join(f"{run['map50']:.3f}" for run in runs)
        kept = f"{mean['kept'] / (mean['kept'] + mean['rejected']):.0%}" if mean["kept"] else ""
        row = lab, photos, build, f"{mean['map50']:.3f}", seeds, f"{mean['agnostic']:.3f}", kept
        print("|", " | ".join(map(str, row)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="one for each choice of --tune, --steps and --classifier")
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--labs", nargs="+", default=["Maize", "CPD-1"])
    parser.add_argument("--photos", nargs="+", type=int, default=[5, 10, 25])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--builds", nargs="+", default=list(BUILDS), help="or overrides, with + between them")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--classifier", action="store_true")
    options = parser.parse_args()
    tune_process()
    alone = [] if options.classifier else ["classifier=null", "check_images=2"]
    config = load_config("cpu", [f"steps={options.steps}", *alone])
    file, work = options.out / "results.json", options.out.resolve() / "work"
    results = json.loads(file.read_bytes()) if file.exists() else {}
    labs = {lab: photos_of(lab, options.tune) for lab in options.labs}
    for seed, lab, count, build in itertools.product(options.seeds, labs, options.photos, options.builds):
        if (key := f"{lab}/{count}/{seed}/{build}") not in results:
            shutil.rmtree(work, ignore_errors=True)
            recipe, overrides = (
                write_recipe(labs[lab][0], count, seed, work),
                BUILDS.get(build, build.split("+")),
            )
            results[key] = measure(recipe, overrides, labs[lab][1], config, seed)
            file.write_text(json.dumps(results, indent=1))
    print_table(results)


if __name__ == "__main__":
    main()
