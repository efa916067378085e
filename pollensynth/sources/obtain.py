"""Getting the files of all a recipe's sources onto this machine."""

from dataclasses import dataclass, field

from pollensynth.errors import UserError
from pollensynth.recipe import Recipe, SourceSpec
from pollensynth.sources.catalogue import Entry, entry_for
from pollensynth.sources.fetch import Fetched, announce, fetch, open_local


@dataclass
class Obtained:
    fetched: dict[str, Fetched] = field(default_factory=dict)  # by source name
    notes: list[str] = field(default_factory=list)  # one for each optional source that could not be had


def obtain_sources(recipe: Recipe, strict: bool = False) -> Obtained:
    """Download and unpack what is not cached. With `strict`, no source is optional."""
    obtained = Obtained()
    entries = [(spec, entry_for(spec)) for spec in recipe.sources]
    remotes = {spec.name: entry.download for spec, entry in entries if entry.download and not spec.path}
    # Local sources go first, so that a wrong path does not come to light after an hour of downloads.
    for spec, entry in entries:
        if spec.name not in remotes:
            _obtain(spec, entry, recipe, strict, obtained)
    announce(list(remotes.items()))
    for spec, entry in entries:
        if spec.name in remotes:
            _obtain(spec, entry, recipe, strict, obtained)
    return obtained


def left_out_note(spec: SourceSpec, recipe: Recipe, error: UserError) -> str:
    return f"The optional source {spec.name} was left out. {str(error).rstrip('.')}. {_advice(spec, recipe)}"


def _advice(spec: SourceSpec, recipe: Recipe) -> str:
    key = f"sources.{recipe.sources.index(spec)}"
    return f"To use a copy of your own, add `--set {key}.path=/full/path` or `--set {key}.url=ADDRESS`."


def _obtain(spec: SourceSpec, entry: Entry, recipe: Recipe, strict: bool, obtained: Obtained) -> None:
    try:
        obtained.fetched[spec.name] = _open(spec, entry)
    except UserError as error:
        if spec.optional and not strict:
            obtained.notes.append(left_out_note(spec, recipe, error))
        elif spec.path or entry.download:
            raise
        else:
            raise UserError(f"{error} {_advice(spec, recipe)}") from None


def _open(spec: SourceSpec, entry: Entry) -> Fetched:
    if spec.path:
        return open_local(spec.path)
    if entry.download:
        return fetch(spec.name, entry.download)
    if entry.drawn:
        from pollensynth.sources.drawn import drawn_folder

        return Fetched(drawn_folder())
    raise UserError(f"{spec.name}: no address is known for it.")
