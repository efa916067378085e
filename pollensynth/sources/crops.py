"""Labels of single-taxon images, from their folders or their names."""

import re
import unicodedata
from pathlib import Path

from pollensynth.formats.splits import SPLIT_WORDS

_FIRST_WORD = re.compile(r"[^\W\d_]+")


def class_folders(root: Path, images: list[Path]) -> dict[Path, str | None]:
    """Each image's top folder, past those that wrap the whole set and those named for a split."""
    folders = {
        image: [name for name in image.parent.parts[len(root.parts) :] if name.lower() not in SPLIT_WORDS]
        for image in images
    }
    depth = 0
    while len({names[depth] for names in folders.values() if len(names) > depth}) == 1 and any(
        len(names) > depth + 1 for names in folders.values()
    ):
        depth += 1
    return {image: names[depth] if len(names) > depth else None for image, names in folders.items()}


def first_word(image: Path) -> str | None:
    """`croton` for croton_01.jpg, and for `croton (3).jpg`."""
    word = _FIRST_WORD.search(unicodedata.normalize("NFC", image.stem))
    return word[0] if word else None


def matched_text(pattern: re.Pattern[str], inside: str) -> str | None:
    """What a recipe's pattern picks from a file's name, or else from its path inside the source."""
    match = pattern.search(inside.rpartition("/")[2]) or pattern.search(inside)
    return ("/".join(filter(None, match.groups())) or match[0] or None) if match else None
