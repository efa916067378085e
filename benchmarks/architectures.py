"""The HieraEdgeNet paper's Table 2 and its ablations, at equal steps.

    python benchmarks/architectures.py OUT ablations [--only NAME ...]
    python benchmarks/architectures.py OUT table [--only NAME ...]

Finished runs are kept in OUT, so a stopped benchmark goes on where it was.
"""

import argparse
import json
import statistics
from pathlib import Path

from held_out import GRAIN_PX, HERE
from transfer import TEST_PHOTOS

from pollensynth.build import build
from pollensynth.dataset.folder import is_dataset
from pollensynth.evaluation.validate import validate
from pollensynth.training.config import load_config
from pollensynth.training.shrink import shrink
from pollensynth.training.train import train

ABLATIONS = {
    "whole": [],
    "no-edge-path": ["edges=none"],
    "edges-zeroed": ["edges=zeroed"],
    "no-omni-kernel": ["omni_kernel=false"],
    "bce": ["class_loss=bce", "class_gain=1"],
}
TABLE = {"hieraedgenet": "cpu", "yolo11n": "yolo11n", "yolo12n": "yolo12n"}
PRUNED = {"lamp": (0.69, 0.83), "unpruned": (1, 1)}  # the second has the same further training
ABLATION_STEPS, TABLE_STEPS, SEEDS = 500, 2000, 3
QUIET = ["check_images=2", "check_every=1000000", "classifier=null", "any_pollen=false"]


def built(recipe: str, out: Path) -> Path:
    if not is_dataset(out / recipe):
        build(HERE / f"{recipe}.yaml", out / recipe)
    return out / recipe


def scored(run: Path, on_scenes: bool = False) -> list[float]:
    """mAP@.5, @.75 and @.5:.95 on CPD-1-test, with the scale given, or on val's scenes."""
    file = run / ("scenes.json" if on_scenes else "test.json")
    if not file.exists():
        scores = validate(run).synthetic if on_scenes else validate(run, TEST_PHOTOS, grain_px=GRAIN_PX).real
        file.write_text(json.dumps([scores.map50, scores.map75, scores.map]))
    return json.loads(file.read_text())


def ablation(name: str, out: Path) -> list[str]:
    data, config = built("transfer", out), load_config("cpu", ABLATIONS[name] + QUIET)
    runs = [
        train(data, config, out / f"{name}-{seed}", ABLATION_STEPS, seed=seed, resume=True).folder
        for seed in range(SEEDS)
    ]
    columns = zip(*map(scored, runs), strict=True)
    return [f"{statistics.mean(each):.3f} ({min(each):.3f}–{max(each):.3f})" for each in columns]


def table_row(name: str, out: Path) -> list[str]:
    if name in TABLE:
        train(built("72class", out), load_config(TABLE[name], QUIET), out / name, TABLE_STEPS, resume=True)
    elif not (out / name).exists():
        shrink(out / "hieraedgenet", *PRUNED[name], out=out / name)
    return [f"{each:.3f}" for each in scored(out / name) + scored(out / name, on_scenes=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("part", choices=["ablations", "table"])
    parser.add_argument("--only", nargs="*")
    options = parser.parse_args()
    names, row = (ABLATIONS, ablation) if options.part == "ablations" else (TABLE | PRUNED, table_row)
    for name in options.only or names:
        print(f"| {name} | {' | '.join(row(name, options.out))} |", flush=True)


if __name__ == "__main__":
    main()
