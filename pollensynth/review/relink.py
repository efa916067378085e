"""`review --images`: finding a count's images again."""

from collections import defaultdict
from pathlib import Path

from pollensynth.console import say
from pollensynth.counting.folder import open_count, rewriting
from pollensynth.counting.outputs import corrected, write_results
from pollensynth.counting.stored import StoredFrame
from pollensynth.errors import UserError
from pollensynth.listing import IMAGE_SUFFIXES, SLIDE_SUFFIXES, survey


def relink(root: Path, images: Path) -> None:
    """Each missing image is looked for by its name, and known by its content."""
    stored, by_name = open_count(root), defaultdict(list)
    if not all(each.digest for _, each in stored.frames):
        raise UserError(
            f"{root} was counted by release 0.1.0, which kept no record of its images. Count them "
            f"into {root} again, which keeps the corrections."
        )
    if not images.is_dir():
        raise UserError(
            f"{images}: no such folder. Give --images the folder that holds the photos or slides."
        )
    for file in survey(images.absolute(), IMAGE_SUFFIXES | SLIDE_SUFFIXES).files:
        by_name[file.name].append(file.parent)

    def found(each: StoredFrame) -> StoredFrame:
        options = (_in_folder(each, folder) for folder in by_name[each.frame.path.name])
        return each if each.is_at_hand() else next(filter(StoredFrame.is_at_hand, options), each)

    for sample in stored.samples:
        sample.frames = list(map(found, sample.frames))
    if missing := [each.frame.name for _, each in stored.frames if not each.is_at_hand()]:
        say(f"{len(missing):,} image(s), such as {missing[0]}, are not in {images}.")
    with rewriting(root) as results:
        stored.save(results.draft)
        write_results(results, corrected(stored, root))


def _in_folder(stored: StoredFrame, folder: Path) -> StoredFrame:
    return stored.moved(lambda path: folder / path.name)
