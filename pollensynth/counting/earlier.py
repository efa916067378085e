"""What a new count takes over from the one before it, so that only new and changed samples are scanned."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pollensynth.counting.pictures import file_stems, overview_file
from pollensynth.counting.samples import Sample
from pollensynth.counting.stored import SCAN, StoredCount, StoredSample, load_scan
from pollensynth.digests import text_digest
from pollensynth.errors import UserError
from pollensynth.pixel_size import ESTIMATED, ImageScale

_GRAINS_PICTURE = re.compile(rf"(?:crops/[^/]+|{SCAN}/thumbnails)/(\d+)[^/]*")


def inputs_digest(sample: Sample, *settings: object) -> str:
    """A file is known by its name, size and time, so a study that has been moved is not scanned again."""
    files = {path: path.stat() for frame in sample.frames for path, _ in frame.planes}
    facts = [(path.name, each.st_size, each.st_mtime_ns) for path, each in files.items()]
    passed_over = [Path(each.origin).name for each in sample.skipped]
    return text_digest(settings, sample.path.name, facts, passed_over, sample.merged)[:16]


class Earlier:
    def __init__(self, folder: Path | None, samples: Sequence[Sample], inputs: Mapping[str, str]) -> None:
        """`inputs` has the `inputs_digest` of each sample."""
        self.stored: StoredCount | None = None
        with suppress(UserError):  # whatever is not there, or is damaged, is scanned
            self.stored = load_scan(folder) if folder and (folder / SCAN).is_dir() else None
        before = {each.inputs: each for each in self.stored.samples} if self.stored else {}
        self.kept: dict[str, StoredSample] = {}
        for sample in samples:
            old = before.pop(inputs[sample.name], None)
            # A file that could not be decoded gets another try, as the fault may have been the disk's.
            if old and folder and old.frames and len(old.skipped) == len(sample.skipped):
                slides = [overview_file(each) for each in old.frames if each.frame.is_slide]
                if all((folder / name).is_file() for name in slides):
                    self.kept[sample.name] = _as_found(old, sample)

    def estimates(self) -> dict[float, ImageScale]:
        """Those that were made for a µm scale."""
        scales = (each.scale for sample in self.kept.values() for each in sample.frames)
        return {each.um_per_px: each for each in scales if each.um_per_px and each.source == ESTIMATED}

    def pictures(self, new: StoredCount) -> Callable[[str], bool]:
        """Whether a file of the earlier count is a picture of a sample that is kept."""
        ids = {number for sample in self.kept.values() for number in sample.columns["ids"].tolist()}
        names = {overview_file(each) for sample in self.kept.values() for each in sample.frames}
        old_stems = file_stems(self.stored) if self.stored else {}
        names |= {
            f"annotated/{stem}.jpg"
            for place, stem in file_stems(new).items()
            if place[0] in self.kept and old_stems.get(place) == stem
        }
        return lambda name: int(of[1]) in ids if (of := _GRAINS_PICTURE.fullmatch(name)) else name in names


def _as_found(old: StoredSample, sample: Sample) -> StoredSample:
    """Under the name, and at the place, that it has now."""
    paths = {path.name: path for frame in sample.frames for path, _ in frame.planes}
    frames = [each.moved(lambda path: paths[path.name]) for each in old.frames]
    return replace(old, name=sample.name, frames=frames, skipped=list(sample.skipped))
