"""The same bytes under two labels."""

from collections import defaultdict
from collections.abc import Sequence

from pollensynth.errors import Skipped
from pollensynth.sources.source import SourceImage


def find_conflicts(images: Sequence[SourceImage], prefer: Sequence[str]) -> list[Skipped]:
    """The copies to leave out: those that a preferred source overrules, or all where none does."""
    by_digest = defaultdict(list)
    for image in images:
        by_digest[image.digest].append(image)
    return [loser for copies in by_digest.values() for loser in _losers(copies, prefer)]


def _losers(copies: list[SourceImage], prefer: Sequence[str]) -> list[Skipped]:
    if len(set(map(_content, copies))) == 1:
        return []
    judge = next((name for name in prefer if any(copy.source == name for copy in copies)), None)
    verdicts = {_content(copy) for copy in copies if copy.source == judge}
    if len(verdicts) == 1:
        reason = f"the same image is {min(verdicts)} in {judge}, which the recipe prefers"
        return [Skipped(copy.origin, reason) for copy in copies if _content(copy) not in verdicts]
    claims = " and ".join(f"{_content(copy)} in {copy.origin}" for copy in copies)
    reason = f"the same image is {claims}. Remove the wrong one, or name a source in `conflicts.prefer`"
    return [Skipped(copy.origin, reason) for copy in copies]


def _content(image: SourceImage) -> str:
    return image.label or " + ".join(sorted({grain.label for grain in image.grains})) or "free of grains"
