"""What two splits share: a file, a picture, or the source of a grain or a background."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from pollensynth.dataset.audit.files import Files
from pollensynth.dataset.audit.findings import Finding
from pollensynth.dataset.audit.inventory import UNSPLIT, Inventory
from pollensynth.splitting.copies import is_blank
from pollensynth.splitting.duplicates import Likeness

_REMEDY = "Keep them in one split."
_WORDS = {"identical": "identical files", "copy": "copies of one picture", "re-shot": "shots of one field"}


def leak_findings(inventory: Inventory, files: Files) -> Iterator[Finding]:
    for path, splits in inventory.splits.items():
        if len(splits) > 1:
            message = f"it is listed in {' and '.join(sorted(splits))}. Keep it in one."
            yield inventory.finding("leak", [path], message)
    pairs = [pair for pair in files.alike if _matters(inventory, files, *pair)]
    for paths, likeness in _clusters(pairs):
        splits = {split for path in paths for split in inventory.splits[path]} - {UNSPLIT}
        if len(splits) > 1:
            message = f"{_WORDS[likeness]} in {' and '.join(sorted(splits))}. {_REMEDY}"
            yield inventory.finding("leak", _one_of_each_split_first(inventory, paths), message)
        else:
            yield inventory.finding("duplicate", paths, f"{_WORDS[likeness]}.")
    for first, second, likeness in pairs:
        if _labels_conflict(inventory, first, second, likeness):
            labels = " and ".join(_summary(inventory.labels(path)) for path in (first, second))
            message = f"{_WORDS[likeness]}, labelled {labels}. Correct one."
            yield inventory.finding("conflicting-labels", [first, second], message)
    yield from _shared_origins(inventory)


def _matters(inventory: Inventory, files: Files, first: Path, second: Path, likeness: Likeness) -> bool:
    """Blank tiles are alike by nature, and so are our empty scenes, whose origins are checked instead."""
    a, b = files.readable[first], files.readable[second]
    return not (a.bare and b.bare and (is_blank(a) or (inventory.manifest and likeness != "identical")))


def _clusters(pairs: list[tuple[Path, Path, Likeness]]) -> list[tuple[list[Path], Likeness]]:
    """Each set of linked images, with the loosest of its links."""
    sets = DisjointSet(path for pair in pairs for path in pair[:2])
    for first, second, _ in pairs:
        sets.merge(first, second)
    ranked = sorted(pairs, key=lambda pair: list(_WORDS).index(pair[2]))
    loosest = {sets[first]: likeness for first, _, likeness in ranked}
    return sorted((sorted(sets.subset(path)), likeness) for path, likeness in loosest.items())


def _one_of_each_split_first(inventory: Inventory, paths: list[Path]) -> list[Path]:
    return [*{min(inventory.splits[path]): path for path in paths}.values(), *paths]


def _labels_conflict(inventory: Inventory, first: Path, second: Path, likeness: Likeness) -> bool:
    if not (first in inventory.records and second in inventory.records):
        return False
    ours, theirs = inventory.labels(first), inventory.labels(second)
    if likeness == "re-shot":
        return not set(ours) & set(theirs)
    return set(ours) != set(theirs) or (len(ours) == len(theirs) and ours != theirs)


def _summary(labels: list[str]) -> str:
    return " + ".join(f"{labels.count(name)} {name}" for name in dict.fromkeys(labels)) or "empty"


def _shared_origins(inventory: Inventory) -> Iterator[Finding]:
    """A group is named after one of its origins, so both kinds of name go in one table."""
    users = defaultdict(set)
    for file, document in inventory.documents.items() if inventory.manifest else ():
        folder = inventory.root / "images" / file.stem.removeprefix("instances_")
        paths = {str(image["id"]): folder / str(image.get("file_name")) for image in document["images"]}
        owned = [(image["id"], image) for image in document["images"]]
        owned += [(e.get("image_id"), e) for e in document["annotations"] if isinstance(e, dict)]
        for owner, entry in owned:
            if (path := paths.get(str(owner))) in inventory.splits:
                for name in filter(None, (entry.get("origin"), entry.get("group"))):
                    users[str(name)].add(path)
    for name, images in sorted(users.items()):
        splits = sorted({split for image in images for split in inventory.splits[image]})
        if len(splits) > 1:
            message = f"{' and '.join(splits)} both draw on {name}. Build the set again."
            yield inventory.finding("leak", _one_of_each_split_first(inventory, sorted(images)), message)
