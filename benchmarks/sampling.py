"""Which grains to aim windows at, and whether scenes should be drawn anew for every epoch.

python benchmarks/sampling.py OUT [--methods NAME ...]
"""

import argparse
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import yaml
from held_out import GRAIN_PX, HERE, without_held_out

from pollensynth.build import build
from pollensynth.dataset.folder import is_dataset
from pollensynth.evaluation.scoring import Scores
from pollensynth.evaluation.validate import validate
from pollensynth.recipe import load_recipe
from pollensynth.training.config import load_config
from pollensynth.training.train import train

TAIL = {
    "as-they-come": ["balance=0"],
    "repeat-factor": ["balance=0", "repeat_below=0.1"],
    "balanced": ["balance=0.8"],
    "balanced-wide-zoom": ["balance=0.8", "augment.scale=0.9"],
}
SCENES = {f"{name}-{seed}": (name == "fresh", seed) for name in ("stored", "fresh") for seed in (0, 1)}
QUIET = ["check_images=2", "check_every=1000000"]


def tail(name: str, out: Path) -> Scores:
    """1,000 steps on the 72-class set, scored on its val scenes."""
    if not is_dataset(out / "set"):
        build(HERE / "72class.yaml", out / "set")
    run = train(out / "set", load_config("cpu", TAIL[name] + QUIET), out / name, steps=1000)
    return validate(run.folder).synthetic


def scenes(name: str, out: Path) -> Scores:
    """600 steps on a set of 30 scenes, which is 19 epochs, scored on the held-out photos."""
    fresh, seed = SCENES[name]
    recipe = load_recipe(HERE / "transfer.yaml", ["synthesis={images: 30, imbalance: 3}", f"seed={seed}"])
    recipe, photos = without_held_out(recipe, out)
    (out / f"{name}.yaml").write_text(yaml.safe_dump(recipe.model_dump(mode="json")))
    data = out / f"{name}.yaml" if fresh else build(recipe, out / f"{name}-set").root
    run = train(data, load_config("cpu", QUIET), out / name, steps=600, seed=seed)
    return validate(run.folder, photos, grain_px=GRAIN_PX).real


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--methods", nargs="*", choices=[*TAIL, *SCENES], default=[*TAIL, *SCENES])
    options = parser.parse_args()
    print("| Method | mAP@.5 | mAP@.5:.95 | mAP@.5:.95 by frequency |\n|---|---|---|---|")
    for name in options.methods:
        if not (file := options.out / f"{name}.json").exists():
            shutil.rmtree(options.out / name, ignore_errors=True)
            file.write_text(json.dumps(asdict((tail if name in TAIL else scenes)(name, options.out))))
        scores = json.loads(file.read_text())
        groups = ", ".join(f"{key} {each['map']:.3f}" for key, each in scores["by_frequency"].items())
        print(f"| {name} | {scores['map50']:.3f} | {scores['map']:.3f} | {groups} |")


if __name__ == "__main__":
    main()
