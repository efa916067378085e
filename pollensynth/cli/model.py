"""`pollensynth model`: commands about a network."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from pollensynth.cli.options import AsJson

app = Typer(help="Look at a network.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def info(
    run: Annotated[Path | None, Argument(help="A run. Without one, an untrained network.")] = None,
    classes: Annotated[int, Option(min=1, help="Of the untrained network.")] = 120,
    as_json: AsJson = False,
) -> None:
    """Print a network's parameters and FLOPs."""
    from pollensynth.models.hieraedgenet import HieraEdgeNet
    from pollensynth.models.info import model_info
    from pollensynth.models.run import load_run

    loaded = load_run(run) if run else None
    facts = asdict(
        model_info(loaded.network, loaded.card.input_size) if loaded else model_info(HieraEdgeNet(classes))
    )
    print(
        json.dumps(facts, indent=2)
        if as_json
        else "\n".join(f"{key}: {value:,}" for key, value in facts.items())
    )
