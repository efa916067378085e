"""`pollensynth val`."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pollensynth.cli.options import (
    AsJson,
    Classifiers,
    Classify,
    Device,
    Filter,
    GrainPx,
    Localiser,
    Model,
    SkipBlank,
    Taxa,
    UmPerPx,
)

if TYPE_CHECKING:
    from pollensynth.evaluation.metrics import ClassScore
    from pollensynth.evaluation.scoring import GroupScore, Scores
    from pollensynth.evaluation.validate import Validation

MOST_LISTED = 5


def val(
    run: Model,
    data: Annotated[
        Path | None, Option(help="A built set, or annotated photos. By default, the training set's val.")
    ] = None,
    um_per_px: UmPerPx = None,
    grain_px: GrainPx = None,
    agnostic: Annotated[bool, Option("--agnostic", help="Ignore the classes.")] = False,
    predictions: Annotated[Path | None, Option(help="Also write the detections, as COCO results.")] = None,
    plots: Annotated[Path | None, Option(help="Their folder. By default, one under the run's val/.")] = None,
    store: Annotated[bool, Option("--calibrate", help="Store the best thresholds with the run.")] = False,
    tile_filter: Filter = None,
    classifiers: Classifiers = None,
    taxa: Taxa = None,
    localiser: Localiser = True,
    classify: Classify = True,
    skip_blank: SkipBlank = True,
    as_json: AsJson = False,
    device: Device = None,
) -> None:
    """Score a run by COCO's mean average precision."""
    from pollensynth.console import say
    from pollensynth.evaluation.plots import write_plots
    from pollensynth.evaluation.predictions import write_predictions
    from pollensynth.evaluation.validate import calibrate, validate
    from pollensynth.inference.progressive import Stages
    from pollensynth.inference.run import is_shipped

    stages = Stages(tile_filter, classifiers, taxa or (), localiser, classify)
    result = validate(run, data, um_per_px, grain_px, agnostic, device, stages, skip_blank)
    print(json.dumps(_as_json(result), indent=2) if as_json else _as_text(result))
    if predictions:
        write_predictions(result, predictions)
    if store:
        best = calibrate(run, result)
        say(f"Stored the thresholds: {best.grain:.2f} for a grain, and {best.named:.2f} for a name.")
    home = run.parent if run.is_file() else run
    name = [result.file.absolute().parent.name, result.file.stem] if data else ["own"]
    name += (
        [run.name] * run.is_file()
        + ["agnostic"] * agnostic
        + ["locator"] * (not classify)
        + [Path(each).resolve().name for each in stages.runs]
    )
    if plots or (os.access(home, os.W_OK) and not is_shipped(run)):
        write_plots(result, plots := plots or home / "val" / "-".join(name))
        say(f"Plots: {plots}")


def _as_json(result: "Validation") -> dict[str, object]:
    return asdict(result.leading) | {
        "scored_on": result.scored_on,
        "real": result.real and asdict(result.real),
        "synthetic": result.synthetic and asdict(result.synthetic),
        "no_real_images": result.no_real_images,
        "scale": {"factor": result.scale.factor, "from": result.scale.source},
        "locator": result.locator and _as_json(result.locator),
    }


def _as_text(result: "Validation") -> str:
    parts = [f"Images resized by {result.scale.factor:.3f}, going by {result.scale.source}"]
    if result.real:
        parts.append(_table("real", result.real, []))
    if result.synthetic:
        parts.append(_table("synthetic", result.synthetic, result.no_real_images))
        if result.no_real_images:
            parts.append("* No real image. Scenes are easier than photos: score on real ones with --data.")
    if (alone := result.locator) and (card := alone.model.card.locator):
        parts.append(
            "\n".join(
                f"{card.architecture} alone, on the {kind} images: mAP@.5 {scores.map50:.3f}, "
                f"mAP@.75 {scores.map75:.3f}, mAP@.5:.95 {scores.map:.3f}"
                for kind, scores in (("real", alone.real), ("synthetic", alone.synthetic))
                if scores
            )
        )
    return "\n\n".join(parts)


def _table(kind: str, scores: "Scores", marked: list[str]) -> str:
    def row(name: str, score: "ClassScore | GroupScore | Scores", *counts: int) -> list[str]:
        precisions = (f"{each:.3f}" for each in (score.map50, score.map75, score.map))
        return [name, *([f"{count:,}" for count in counts] or ["", ""]), *precisions]

    classes, counted = scores.per_class, scores.counted
    rows = [
        [f"{scores.images:,} {kind} images", "instances", "counted", "mAP@.5", "mAP@.75", "mAP@.5:.95"],
        *(
            row(name + " *" * (name in marked), each, each.instances, counted.get(name, 0))
            for name, each in classes.items()
        ),
        *(row(f"{name} classes ({each.classes})", each) for name, each in scores.by_frequency.items()),
        row("all classes", scores, sum(each.instances for each in classes.values()), sum(counted.values())),
    ]
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, rest)]) for name, *cells in rows]
    if others := [f"{count:,} as {name}" for name, count in counted.items() if name not in classes]:
        more = ["..."] * (len(others) > MOST_LISTED)
        lines.append(f"Also counted: {', '.join(others[:MOST_LISTED] + more)}")
    lines.append(f"F1: {scores.f1:.3f}, at a naming threshold of {scores.confidence:.2f}")
    lines += [
        f"  {each.truly} named as {each.named}: {each.grains:,} ({each.share:.0%})"
        for each in scores.confused[:MOST_LISTED]
    ]
    return "\n".join(lines)
