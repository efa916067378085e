"""Everything that a recipe's sources hold, with labels settled."""

from pathlib import Path

from pollensynth.errors import UserError
from pollensynth.recipe import Recipe, SourceSpec
from pollensynth.sources.catalogue import Entry, entry_for
from pollensynth.sources.conflicts import find_conflicts
from pollensynth.sources.labels import Labeller
from pollensynth.sources.read import SourceReader
from pollensynth.sources.source import Collection, Credit, Source
from pollensynth.storage import text_digest
from pollensynth.taxonomy import label_key


def collect_sources(recipe: Recipe, workers: int | None = None, strict: bool = False) -> Collection:
    """Fetch and read every source. With `strict`, an optional source that cannot be had is an error too."""
    collection = Collection([], [entry.name for entry in recipe.classes])
    spellings = {label_key(name): name for name in collection.class_names}
    for spec in recipe.sources:
        entry = entry_for(spec)
        reader = SourceReader(spec, entry, _root(spec, entry))
        images = reader.read(Labeller(recipe, spec, entry, spellings), recipe.seed, workers)
        checksum = "sha256:" + text_digest(*((image.origin, image.digest) for image in images))
        credit = Credit(entry.citation, entry.licence)
        collection.sources.append(Source(spec, images, credit, {"checksum": checksum}))
        collection.skipped += reader.skipped
    conflicts = find_conflicts(collection.images, recipe.conflicts.prefer)
    collection.skipped += conflicts
    losers = {conflict.origin for conflict in conflicts}
    for source in collection.sources:
        source.images = [image for image in source.images if image.origin not in losers]
    present = {image.label for image in collection.images if image.label}
    present |= {grain.label for image in collection.images for grain in image.grains}
    collection.class_names = collection.class_names or sorted(present)
    if any(entry_for(spec).drawn for spec in recipe.sources):
        collection.notes.append("The grains are drawn by a program. They are not real pollen.")
    return collection


def _root(spec: SourceSpec, entry: Entry) -> Path:
    if entry.drawn and spec.path is None:
        from pollensynth.sources.drawn import drawn_folder

        return drawn_folder()
    if spec.path is None or not spec.path.exists():
        raise UserError(f"{spec.path or spec.name}: no such file or folder. Check the source's `path`.")
    return spec.path
