"""A counter from the Rice photos as `fields`, with no labels, scored on the photos that it never saw.

python benchmarks/rice.py OUT [--steps N] [--seeds N...]

One set is built, and each seed trains on it. The points are those of labs.py, and are model-labelled.
"""

import argparse
from pathlib import Path

from labs import DATA, pointed_lab, score_rows

import pollensynth as ps
from pollensynth.cli.tuning import tune_process
from pollensynth.recipe import Recipe, SourceSpec
from pollensynth.training.config import load_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    tune_process()
    out, lab = options.out.resolve(), pointed_lab("Rice", tune=False)
    if not (out / "set").exists():
        (out / "Rice").mkdir(parents=True, exist_ok=True)
        for photo in set((DATA / "Rice").iterdir()) - {field.path for field in lab.fields}:
            (out / "Rice" / photo.name).write_bytes(photo.read_bytes())
        source = SourceSpec(name="rice", format="fields", path=out / "Rice")
        ps.build_dataset(Recipe(sources=(source,)), out / "set", workers=1)
    config = load_config("cpu", ["classifier=null", "check_images=20"])
    for seed in options.seeds:
        run = out / f"run-{options.steps}-{seed}"
        model = ps.train(out / "set", config, run, steps=options.steps, seed=seed, resume=True)
        print(
            f"Seed {seed}:",
            *(f"{name} {value}" for name, value in score_rows(model, lab, None).items()),
            sep="\n  ",
        )


if __name__ == "__main__":
    main()
