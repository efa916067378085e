"""`pollensynth model`: commands about a network."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal, cast

from typer import Argument, Option, Typer

from pollensynth.cli.options import AsJson

app = Typer(help="Look at a network, or export it.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def info(
    run: Annotated[Path | None, Argument(help="A run. Without one, an untrained network.")] = None,
    classes: Annotated[int, Option(min=1, help="Of the untrained network.")] = 120,
    scale: Annotated[Literal["n", "s", "m"], Option(help="Of the untrained network.")] = "n",
    as_json: AsJson = False,
) -> None:
    """Print a network's parameters and FLOPs."""
    from pollensynth.models.hieraedgenet import Architecture, HieraEdgeNet
    from pollensynth.models.info import model_info
    from pollensynth.models.run import load_run

    loaded = load_run(run) if run else None
    network = loaded.network if loaded else HieraEdgeNet(classes, cast(Architecture, f"hieraedgenet-{scale}"))
    facts = asdict(model_info(network, loaded.card.input_size) if loaded else model_info(network))
    print(
        json.dumps(facts, indent=2)
        if as_json
        else "\n".join(f"{key}: {value:,}" for key, value in facts.items())
    )


@app.command()
def export(
    run: Annotated[Path, Argument(help="The folder that train printed, or a weights file in it.")],
    out: Annotated[Path | None, Option(help="The file to write. By default, RUN/model.onnx.")] = None,
) -> None:
    """Write a run as one ONNX file, which val and count take in place of RUN."""
    from pollensynth.inference.onnx import export_onnx

    print(export_onnx(run, out))
