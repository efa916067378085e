"""Getting the files of all a recipe's sources onto this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pollensynth.cache import using_cache
from pollensynth.errors import UserError
from pollensynth.recipe import Recipe, SourceSpec
from pollensynth.sources.catalogue import CatalogueEntry, entry_for
from pollensynth.sources.fetch import Fetched, announce, check_tools, fetch, open_local


@dataclass
class Obtained:
    fetched: dict[str, Fetched] = field(default_factory=dict)  # by source name
    notes: list[str] = field(default_factory=list)  # one for each optional source that could not be had


@using_cache()
def obtain_sources(recipe: Recipe, strict: bool = False) -> Obtained:
    """Download and unpack what is not cached. With `strict`, no source is optional."""
    obtained = Obtained()
    entries = [(spec, entry_for(spec)) for spec in recipe.sources]
    # A wrong path or a missing tool must not come to light after an hour of downloads.
    wanted = []
    for spec, entry in entries:
        with _left_out_if_optional(spec, entry, recipe, strict, obtained):
            if entry.download and not spec.path:
                check_tools(spec.name, entry.download)
                wanted.append((spec, entry, entry.download))
            else:
                obtained.fetched[spec.name] = _open_here(spec, entry)
    announce([(spec.name, remote) for spec, _, remote in wanted])
    for spec, entry, remote in wanted:
        with _left_out_if_optional(spec, entry, recipe, strict, obtained):
            obtained.fetched[spec.name] = fetch(spec.name, remote)
    return obtained


def left_out_note(spec: SourceSpec, recipe: Recipe, error: UserError) -> str:
    return f"The optional source {spec.name} was left out. {str(error).rstrip('.')}. {_advice(spec, recipe)}"


def _advice(spec: SourceSpec, recipe: Recipe) -> str:
    key = f"sources.{recipe.sources.index(spec)}"
    return f"To use a copy of your own, add `--set {key}.path=/full/path` or `--set {key}.url=ADDRESS`."


@contextmanager
def _left_out_if_optional(
    spec: SourceSpec, entry: CatalogueEntry, recipe: Recipe, strict: bool, obtained: Obtained
) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if spec.optional and not strict:
            obtained.notes.append(left_out_note(spec, recipe, error))
        elif spec.path or entry.download:
            raise
        else:
            raise UserError(f"{error} {_advice(spec, recipe)}") from None


def _open_here(spec: SourceSpec, entry: CatalogueEntry) -> Fetched:
    if spec.path and spec.format == "counts":
        from pollensynth.review.training_set import export_count

        return Fetched(export_count(spec.path))
    if spec.path:
        return open_local(spec.path)
    if entry.drawn:
        from pollensynth.sources.drawn import drawn_folder

        return Fetched(drawn_folder())
    raise UserError(f"{spec.name}: no address is known for it.")
