"""A first recipe for a folder of a user's own images."""

import os
import re
import statistics
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from pollensynth.errors import Skipped, UnreadableImage, UserError, for_one
from pollensynth.formats.parsing import glimpse
from pollensynth.formats.splits import SPLIT_WORDS
from pollensynth.images import image_size
from pollensynth.listing import Survey, list_images, survey
from pollensynth.recipe import Format
from pollensynth.sources.boxed import READERS
from pollensynth.sources.catalogue import Part
from pollensynth.sources.crops import first_word
from pollensynth.sources.detect import IF_CROPS, annotation_format, detect_format, refuse_unread
from pollensynth.sources.layouts import Listed, Listing, list_parts, no_images
from pollensynth.storage import write_atomically
from pollensynth.taxonomy import POLLEN, UNKNOWN, label_key, without_numbers

_BY_FOLDER_NAME: dict[str, Format] = {
    "backgrounds": "backgrounds",
    "background": "backgrounds",
    "debris": "debris",
    "markers": "markers",
}
_NO_CLASS = {"images", "image", "img", "imgs", "photos", "pictures", "jpegimages", "data"}
_LIGHTS = re.compile(r"(?i)(bright|dark)[-_ ]?(field)?|bf|df|phase|dic|fluo(rescence)?")
_NAMED_SKIPS = 5
_FIELD_PX = 1000  # images whose shorter side is mostly above this are whole fields of view, not crops
_MEANINGS: dict[Format, str] = {
    "folders": "one grain in each image. If they are whole fields of view, write `fields`",
    "filenames": "one grain in each image, labelled by the first word of its name",
    "fields": "photos of one taxon each, with no boxes. If each shows one grain, write `folders`",
    "counts": "the photos of a count, with its grains and corrections",
    "backgrounds": "photos with no grain in them",
    "debris": "crops of things that are not pollen",
    "markers": "crops of marker spores. Add `label` if they are not Lycopodium",
}
_ANNOTATED = "photos with boxes, outlines or points"
_SOURCE_HINTS = (
    "um_per_px: 0.25          # with this on every source, grains keep their true sizes",
    "rename: {birch: Betula}",
    "ignore: [unknown]",
    r"group: '^(slide\d+)'     # files with the same match stay on one side of the split",
)
_GENUS_HINT = "# labels: genus  # makes one class, Zea, of zea_mays and Zea_sp\n"
_NO_BACKGROUNDS = """\
  # Found no photos to paste the grains on, so slides are drawn. Photos of your empty slides will do better:
  # - {format: backgrounds, path: empty-slides}
"""
_REST = """
synthesis:
  images: 2000  # synthetic scenes; 0 only merges and splits
  imbalance: 1  # every class alike; 50 gives a long tail

split:
  val: 0.2  # share of each class
"""


@dataclass(frozen=True)
class _Found:
    path: Path
    format: Format
    listing: Listing


def init_recipe(folder: str | Path, out: str | Path | None = None) -> Path:
    """Write a commented recipe for the images in `folder`, by default to `<folder's name>.yaml` here."""
    folder = Path(folder)
    found = survey(folder.resolve()) if folder.is_dir() else Survey([], [])
    if not found.files and not _is_count(folder):
        raise no_images(folder, found.passed_over, "Give the folder, unpacked if it is an archive")
    folder = folder.resolve()
    out = Path(out or f"{folder.name}.yaml")
    if out.exists():
        raise UserError(f"{out}: exists already. Delete it, or choose another file with --out.")
    if _is_count(folder):
        found, sources = Survey([], []), [_Found(folder, "counts", Listing())]
    else:
        _refuse_unlabelled(folder, sources := _find_sources(folder))
    text = f"name: {_scalar(folder.name)}\n{_GENUS_HINT}\nsources:\n"
    paths = [source.path for source in sources]
    text += "".join(f"  # {line}\n" for line in _left_out(found.passed_over, folder, paths))
    text += "".join(_describe(source, sources, out.resolve().parent) for source in sources)
    if {image.kind for source in sources for image in source.listing.images} in (
        {"crop"},
        {"crop", "debris"},
    ):
        text += _NO_BACKGROUNDS
    try:
        write_atomically(out, (text + _REST).encode())
    except OSError as error:
        raise UserError(f"{out}: {error.strerror}. Choose another file with --out.") from None
    return out


def _is_count(folder: Path) -> bool:
    return (folder / "count.json").is_file() and '"pollensynth-count"' in glimpse(folder / "count.json")


def _refuse_unlabelled(folder: Path, sources: list[_Found]) -> None:
    for source in sources:
        if source.format in READERS and not source.listing.images:
            cause = for_one(source.listing.skipped)
            raise UserError(f"{source.path}: none of its {source.format} annotations can be used.{cause}")
    labels = {label_key(label) for source in sources for label in _labels(source.listing.images)}
    if labels <= _NO_CLASS and not any(source.format == "fields" for source in sources):
        raise UserError(
            f"{folder}: found no labels. Put the crops of each class in a folder named for it, "
            "or put the photos' annotations beside them."
        )


def _find_sources(folder: Path) -> list[_Found]:
    """The folder as one source, or its subfolders where they hold different kinds of thing."""
    if format := _BY_FOLDER_NAME.get(folder.name.lower()):
        return [_read(folder, format)]
    images = list_images(folder)
    children = sorted({image.parents[-len(folder.parts) - 1] for image in images if image.parent != folder})
    special = [child for child in children if child.name.lower() in _BY_FOLDER_NAME]
    others = [child for child in children if child not in special]
    if _are_separate(folder, others, bool(special)) and all(image.parent != folder for image in images):
        refuse_unread(folder, IF_CROPS, without=children)
        return [source for child in others + special for source in _find_sources(child)]
    return [_read(folder, _format_of(folder, images)), *(_find_sources(child)[0] for child in special)]


def _are_separate(folder: Path, children: list[Path], beside_special: bool) -> bool:
    if any(child.name.lower() in SPLIT_WORDS for child in children):
        return False
    if annotation_format(folder):
        differ = len(set(map(annotation_format, children))) > 1
        return differ and not annotation_format(folder, without=children)
    if len(children) != 1:
        return False
    named_by_class = beside_special and len(set(map(first_word, list_images(children[0])))) > 1
    return named_by_class or detect_format(children[0]) == "folders"


def _format_of(folder: Path, images: list[Path]) -> Format:
    format = detect_format(folder)
    sides = []
    # With no folders, only names that differ in their first word tell classes apart.
    is_plain = format == "folders" or (format == "filenames" and len(set(map(first_word, images))) < 2)
    for image in images[:: len(images) // 50 + 1] if is_plain else ():
        with suppress(UnreadableImage):
            sides.append(min(image_size(image)))
    return "fields" if sides and statistics.median(sides) > _FIELD_PX else format


def _read(folder: Path, format: Format) -> _Found:
    listing = list_parts(folder, (Part(format=format),))
    listed, listing.images, unreadable = listing.images, [], []
    for image in listed:
        try:
            image_size(image.path)
            listing.images.append(image)
        except UnreadableImage as error:
            unreadable.append(Skipped(str(image.path), error.reason))
    listing.skipped[:0] = unreadable
    return _Found(folder, format, listing)


def _describe(source: _Found, sources: list[_Found], recipe_folder: Path) -> str:
    inner = [other.path for other in sources if other.path.parent == source.path]
    images = [image for image in source.listing.images if not any(map(image.path.is_relative_to, inner))]
    own = _labels(images)
    ignored = sorted(_labels(source.listing.images) - own)
    namesakes = [other for other in sources if other.path.name == source.path.name]
    name = source.path.name + (f"-{namesakes.index(source) + 1}" if len(namesakes) > 1 else "")
    lines = [
        *(f"  # {line}" for line in _summary(images) + _left_out(source.listing.skipped, source.path, inner)),
        f"  - name: {_scalar(name)}",
        f"    format: {source.format}  # {_MEANINGS.get(source.format, _ANNOTATED)}",
        f"    path: {_scalar(_path_from(recipe_folder, source.path))}",
        *(f"    # {note}" for note in source.listing.notes),
    ]
    if len(own) == 1 and source.format == "fields":
        name = POLLEN if label_key(*own) in _NO_CLASS else min(own)
        lines.append(f"    label: {_scalar(name)}  # the taxon of every grain")
    elif source.format == "fields" and all(_LIGHTS.fullmatch(label) for label in own):
        lines.append(f"    label: {POLLEN}  # the folders name kinds of light, and not taxa")
        lines.append("    group: '[^/]+$'  # files of one name may show one field")
    elif source.format == "fields":
        lines.append(f"    # label: {POLLEN}  # one class for all, if the folders are not taxa")
    if source.format in READERS:
        lines.append("    # partly_marked: true  # if some grains in these photos have no mark")
    if plain := without_numbers(sorted(own)):
        lines += ["    rename:", *(f"      {_scalar(old)}: {_scalar(new)}" for old, new in plain.items())]
    if source.format in READERS and UNKNOWN in own and len(own) > 1:
        lines.append(f"    ignore: [{', '.join(map(_scalar, [UNKNOWN, *ignored]))}]  # grains with no name")
    elif ignored:
        lines.append(f"    ignore: [{', '.join(map(_scalar, ignored))}]  # read as sources of their own")
    if images and all(image.split for image in images):
        lines.append("    # split: keep  # use its own train and val parts in place of a new split")
    if source is sources[0]:
        keys = {line.split(":")[0].strip() for line in lines}
        lines += [f"    # {hint}" for hint in _SOURCE_HINTS if hint.split(":")[0] not in keys]
    return "\n".join(lines) + "\n"


def _labels(images: list[Listed]) -> set[str]:
    return {label for image in images for label in image.labels}


def _summary(images: list[Listed]) -> list[str]:
    """Every class with its count, so that one that has swallowed several taxa stands out."""
    labels = [image.label for image in images if image.label]
    labels += [region.label for image in images for region in image.regions if not region.crowd]
    if not labels:
        return [f"Images: {len(images)}."] if images else []
    counts, spellings = (
        Counter(map(label_key, labels)),
        {label_key(name): name for name in sorted(set(labels))},
    )
    unit = "boxes" if any(image.regions for image in images) else "images"
    return [
        f"Images: {len(images)}. Classes: {len(counts)}, with these numbers of {unit}:",
        *(f"{count:>7}  {_one_line(spellings[key])}" for key, count in sorted(counts.items())),
    ]


def _left_out(skipped: list[Skipped], folder: Path, other_sources: list[Path]) -> list[str]:
    """A line for each cause, so that neither a class nor a kind of file vanishes unseen."""
    by_reason = defaultdict(list)
    for each in skipped:
        if not any(map(Path(each.origin).is_relative_to, other_sources)):
            by_reason[each.reason].append(os.path.relpath(each.origin, folder))
    lines = [
        _one_line(f"Left out {first}{f' and {len(others)} more' if others else ''}: {reason}.")
        for reason, (first, *others) in by_reason.items()
    ]
    more = [f"And {len(lines) - _NAMED_SKIPS} other causes, which the build's manifest lists."]
    return lines if len(lines) <= _NAMED_SKIPS else lines[:_NAMED_SKIPS] + more


def _one_line(text: str) -> str:
    """A file's name may hold what would end a comment, or what YAML refuses."""
    return "".join(character if character.isprintable() else " " for character in text)


def _path_from(recipe_folder: Path, folder: Path) -> str:
    """Relative where the two are near enough to be moved together."""
    near = folder.is_relative_to(recipe_folder.parent)
    path = (Path(os.path.relpath(folder, recipe_folder)) if near else folder).as_posix()
    return f"./{path}" if path.startswith("~") else path


def _scalar(text: str) -> str:
    """`text` as YAML, in quotes if it needs them."""
    return yaml.safe_dump([text], default_flow_style=True, allow_unicode=True, width=10_000).strip()[1:-1]
