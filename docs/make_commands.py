"""Write docs/commands.md from the command line's own help."""

from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

from typer.main import get_command

from pollensynth.cli.app import app

INTRO = """\
# Commands

`pollensynth COMMAND --help` prints the same, and `pollensynth --version` the version. Results go to
stdout, and messages and progress bars to stderr. A mistake in the input gives one message and the exit
status 1, or 2 for a wrong option. From [Python](python.md) it is a `pollensynth.errors.UserError`.

| Variable | Effect |
|---|---|
| `POLLENSYNTH_CACHE`, `POLLENSYNTH_CACHE_GB` | [The cache](install.md#the-cache) and its limit |
| `POLLENSYNTH_<HOST>_URL` | Names [a mirror](recipes-and-datasets.md#downloads) |
"""
# Each command's page, and the function that it calls.
GUIDES = {
    "init": ("train-your-own-model.md#write-a-recipe", "sources.first_recipe.init_recipe"),
    "build": ("recipes-and-datasets.md", "build.build"),
    "download": ("recipes-and-datasets.md#downloads", "sources.obtain.obtain_sources"),
    "sources": ("../data/README.md", "sources.catalogue.catalogue"),
    "preview": ("recipes-and-datasets.md#looking-at-a-set", "preview.preview"),
    "check": ("recipes-and-datasets.md#checking-a-set", "dataset.audit.check"),
    "browse": ("recipes-and-datasets.md#looking-at-a-set", "dataset.browse.to_fiftyone"),
    "export": ("recipes-and-datasets.md#exporting-a-set", "dataset.export.export"),
    "train": ("training-and-scoring.md", "training.train.train"),
    "val": ("training-and-scoring.md#scoring-with-val", "evaluation.validate.validate"),
    "count": ("counting-rules.md", "counting.count.count"),
    "review": ("count-your-photos.md#review-and-name", "review.server.review"),
    "tally": ("core-or-season.md", "counting.outputs.tally"),
    "model info": ("method.md#the-networks", "models.info.model_info"),
    "model export": ("training-and-scoring.md#the-model-commands", "inference.onnx.export_onnx"),
    "model prune": ("training-and-scoring.md#the-model-commands", "training.shrink.shrink"),
    "model explain": ("reproduce-the-papers.md#make-the-table-and-the-figures", "inference.explain.explain"),
    "model compare": ("reproduce-the-papers.md#make-the-table-and-the-figures", "evaluation.compare.compare"),
    "model add-taxon": ("training-and-scoring.md#the-model-commands", "training.add_taxon.add_taxon"),
    "cache": ("install.md#the-cache", "cache.cache_contents"),
    "cache clear": ("install.md#the-cache", "cache.clear_cache"),
}


def commands(group, prefix=""):
    for name, command in group.commands.items():
        is_group = hasattr(command, "commands")
        if not is_group or command.invoke_without_command:
            yield prefix + name, command
        if is_group:
            yield from commands(command, f"{name} ")


def choices(hint) -> tuple[str, ...]:
    if get_origin(hint) is Literal:
        return get_args(hint)
    return tuple(choice for inner in get_args(hint) for choice in choices(inner))


def written(parameter, hint) -> str:
    if parameter.param_type_name == "argument":
        name = (parameter.metavar or parameter.name.upper()).strip("[]")
        return name if parameter.required else f"[{name}]"
    if parameter.is_flag:
        return ", ".join(parameter.opts + parameter.secondary_opts)
    value = r"\|".join(choices(hint)) or parameter.metavar or ""
    return f"{parameter.opts[0]} {value}".strip()


def row(parameter, hint) -> str:
    meaning = (parameter.help or "").replace("<", r"\<")
    if parameter.required and parameter.param_type_name == "option":
        meaning += " Required."
    elif not isinstance(parameter.default, bool | None):
        meaning += f" By default, {parameter.default}."
    return f"| `{written(parameter, hint)}` | {meaning} |\n"


def reference() -> str:
    text = INTRO
    for name, command in commands(get_command(app)):
        page, function = GUIDES[name]
        text += f"\n## {name}\n\n{command.help} [More]({page}). In Python: `pollensynth.{function}`.\n"
        if command.params:
            hints = get_type_hints(command.callback)
            text += "\n| Option | Meaning |\n|---|---|\n"
            text += "".join(row(parameter, hints[parameter.name]) for parameter in command.params)
    return text


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(reference(), "utf-8")
