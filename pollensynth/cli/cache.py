"""The commands that show and clear the cache."""

from typing import Annotated

from typer import Context, Option, Typer

app = Typer(help="Show the cache's size and limit, or clear it.", rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def show(context: Context) -> None:
    from rich.filesize import decimal

    from pollensynth.cache import COUNT_DAYS, cache_contents, cache_limit, total_size
    from pollensynth.storage import cache_dir

    if context.invoked_subcommand:
        return
    contents, limit = cache_contents(), decimal(int(cache_limit()))
    rows = {
        "Working files": (contents.working, f"limit {limit}; `cache clear` removes them"),
        "Downloads": (contents.downloads, "kept until `cache clear --downloads`"),
        "Put there by hand": (contents.by_hand, "never removed"),
        "Unfinished counts": (contents.unfinished_counts, f"kept for {COUNT_DAYS} days"),
    }
    print(cache_dir())
    for title, (entries, rule) in rows.items():
        print(f"  {title:<18}{decimal(total_size(entries)):>10}  {rule}")


@app.command()
def clear(
    downloads: Annotated[
        bool, Option("--downloads", help="Also remove downloaded and unpacked sources.")
    ] = False,
) -> None:
    """Remove the cut-outs and other working files, which a build makes again."""
    from rich.filesize import decimal

    from pollensynth.cache import clear_cache
    from pollensynth.storage import cache_dir

    print(f"Removed {decimal(clear_cache(downloads))} from {cache_dir()}")
