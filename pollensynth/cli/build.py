"""The commands that make a dataset."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pollensynth.cli.options import Cluster, Overrides, RecipeName, Strict, Workers


def build(
    recipe: RecipeName,
    out: Annotated[Path | None, Option(help="Where to write it. By default, data/<name>.")] = None,
    workers: Workers = None,
    overrides: Overrides = None,
    strict: Strict = False,
    cluster: Cluster = None,
) -> None:
    """Fetch, cut out, split, synthesise and merge into a COCO set."""
    from pollensynth.build import build
    from pollensynth.dataset.summary import summarise
    from pollensynth.recipe import load_recipe

    print(summarise(build(load_recipe(recipe, overrides or ()), out, workers, strict, cluster)))
