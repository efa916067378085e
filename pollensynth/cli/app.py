"""The `pollensynth` command. Commands import their work late, so that --help is instant."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from pollensynth import __version__
from pollensynth.cli import build, cache, check, count, dataset, init, model, review, sources, train, val
from pollensynth.cli.tuning import tune_process
from pollensynth.errors import UserError, as_command

app = typer.Typer(
    help="Build pollen detection datasets from single-grain crops, train HieraEdgeNet, and count pollen.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(init.init)
app.command()(build.build)
app.command()(sources.download)
app.command()(sources.sources)
app.command()(dataset.preview)
app.command()(check.check)
app.command()(dataset.browse)
app.command()(dataset.export)
app.command()(train.train)
app.command()(val.val)
app.command()(count.count)
app.command()(review.review)
app.command()(count.tally)
app.add_typer(model.app, name="model")
app.add_typer(cache.app, name="cache")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    if context.invoked_subcommand in ("train", "val", "count", "model") and "--help" not in sys.argv:
        tune_process()


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # it would list each of its objects as a leak
        gc.freeze()


def main() -> None:
    # Collecting torch's objects, over and over while it loads and again at exit, takes two seconds.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    # A label that the console cannot show must not undo finished work.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with as_command():
        try:
            app()
        except UserError as error:
            sys.exit(f"Error: {error}")
        except OSError as error:
            sys.exit(f"Error: {error.filename or 'pollensynth'}: {error.strerror or error}.")
