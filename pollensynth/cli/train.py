"""The commands that train a detector and score it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pollensynth.cli.options import AsJson, BuiltSet, Device, Overrides

if TYPE_CHECKING:
    from pollensynth.evaluation.validate import Scores


def train(
    data: BuiltSet = None,
    config: Annotated[str | None, Option(help="A training config. By default, the device's.")] = None,
    out: Annotated[Path | None, Option(help="The run's folder. By default, a new one under runs/.")] = None,
    steps: Annotated[int | None, Option(help="Fit the schedule to this many steps.")] = None,
    minutes: Annotated[float | None, Option(help="Fit the schedule to this much time.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    overrides: Overrides = None,
    device: Device = None,
) -> None:
    """Train HieraEdgeNet, and print the run's folder."""
    from pollensynth.console import say
    from pollensynth.training.config import load_config
    from pollensynth.training.train import default_config, train

    config = config or default_config(device)
    settings = load_config(config, overrides or ())
    say(f"Config: {config}")
    print(train(data, settings, out, steps, minutes, seed, device).folder)


def val(
    run: Annotated[Path, Argument(help="The folder that train printed.")],
    data: Annotated[
        Path | None, Option(help="A built set or a COCO file. By default, the training set's val.")
    ] = None,
    um_per_px: Annotated[float | None, Option(min=1e-3, help="The photos' scale.")] = None,
    grain_px: Annotated[float | None, Option(min=4, help="Or the typical grain's width in them.")] = None,
    agnostic: Annotated[bool, Option("--agnostic", help="Ignore the classes.")] = False,
    predictions: Annotated[Path | None, Option(help="Also write the detections, as COCO results.")] = None,
    as_json: AsJson = False,
    device: Device = None,
) -> None:
    """Score a run by COCO's mean average precision."""
    from pollensynth.evaluation.predictions import write_predictions
    from pollensynth.evaluation.validate import validate

    result = validate(run, data, um_per_px, grain_px, agnostic, device)
    if predictions:
        write_predictions(result, predictions)
    parts = {"real": result.real, "synthetic": result.synthetic}
    if as_json:
        scale = {"factor": result.scale_factor, "from": result.scale_from}
        subsets = {name: scores and asdict(scores) for name, scores in parts.items()}
        print(json.dumps({**asdict(result.overall), **subsets, "scale": scale}, indent=2))
        return
    print(f"Images resized by {result.scale_factor:.3f}, going by {result.scale_from}")
    for name, scores in parts.items():
        if scores:
            print(_table(f"{scores.images:,} {name} images", scores))
    if not result.real:
        print("\nScenes are easier than photos. Score on real ones with --data before you trust the model.")


def _table(title: str, scores: "Scores") -> str:
    instances = sum(score.instances for score in scores.per_class.values())
    rows = [
        (name, score.instances, score.map50, score.map75, score.map)
        for name, score in scores.per_class.items()
    ]
    rows.append(("all classes", instances, scores.map50, scores.map75, scores.map))
    width = max(len(title), *(len(row[0]) for row in rows))
    lines = [
        f"{name:{width}} {count:9,} {ap50:7.3f} {ap75:8.3f} {ap:11.3f}"
        for name, count, ap50, ap75, ap in rows
    ]
    return "\n".join([f"\n{title:{width}} instances  mAP@.5  mAP@.75  mAP@.5:.95", *lines])
