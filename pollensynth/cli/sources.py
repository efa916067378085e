"""The commands that fetch and list sources."""

from pollensynth.cli.options import Overrides, RecipeName, Strict


def download(recipe: RecipeName, overrides: Overrides = None, strict: Strict = False) -> None:
    """Fetch a recipe's sources without building, and print where each one is."""
    from pollensynth.console import say
    from pollensynth.recipe import load_recipe
    from pollensynth.sources.obtain import obtain_sources

    obtained = obtain_sources(load_recipe(recipe, overrides or ()), strict)
    for name, fetched in obtained.fetched.items():
        print(f"{name}: {fetched.root}")
    for note in obtained.notes:
        say(note)


def sources() -> None:
    """List the catalogue, with licences and what is cached. Needs no network."""
    from pollensynth.sources.catalogue import catalogue
    from pollensynth.sources.fetch import fetch, is_cached

    for name, entry in catalogue().items():
        licence = entry.licence or "unknown"
        if entry.download is None:
            state = "drawn on first use" if entry.drawn else "no address is known; give a `path` or a `url`"
        elif is_cached(name, entry.download):
            fetched = fetch(name, entry.download)
            state, licence = f"cached in {fetched.root}", fetched.licence or licence
        else:
            state = f"not cached; at {entry.download.page}"
            licence = entry.licence or "unknown until it is downloaded"
        print(f"{name}: {entry.title}\n  licence: {licence}\n  files: {state}")
