"""What scanning found, as a count's folder keeps it. Tallying needs nothing else, and no torch.

`scan/samples.json` holds a `StoredCount`, and each sample has a file of columns beside it. A new field needs
only a default, and a new column only a row for each box.
"""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter
from safetensors import SafetensorError
from safetensors.numpy import load, save

from pollensynth.counting.frames import Frame
from pollensynth.counting.quantities import Sampling
from pollensynth.counting.sheets import Groups, SampleSheet
from pollensynth.counting.study import Study
from pollensynth.digests import text_digest
from pollensynth.errors import Skipped, UserError, first_line
from pollensynth.inference.detections import Detections
from pollensynth.inference.policy import Policy
from pollensynth.inference.progressive import Stages
from pollensynth.pixel_size import ImageScale
from pollensynth.storage import write_atomically
from pollensynth.tiling import Window, grid

FORMAT_VERSION = 2
SCAN = "scan"
INDEX = f"{SCAN}/samples.json"
PIECES, PIECE_BYTES = 128, 2**18  # a larger file than these hold is known by so many parts of it
SLIDE_PIECE_PX = 1024  # at the network's scale

# Arrays with a row for each box, near misses too. Beside those of `Detections` there are always `ids`,
# `frames` (each box's place in the sample's list), `planes`, and `inside` (whether that frame counts it).
Columns = dict[str, np.ndarray]


def columns_of(found: Detections) -> Columns:
    """Labels are left out, as the policy gives them again."""
    values = {each.name: getattr(found, each.name) for each in fields(found)}
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, np.ndarray) and name not in ("labels", "image")
    }


def detections_of(columns: Columns) -> Detections:
    own: dict[str, Any] = {
        each.name: columns[each.name] for each in fields(Detections) if each.name in columns
    }
    return Detections(**own)


def select(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def concatenate(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts else {}


@dataclass(frozen=True)
class StoredFrame:
    frame: Frame
    scale: ImageScale
    area_px: float  # without what an earlier photo shows
    digest: str  # of its image; empty in a count of release 0.1.0, which also has no paths
    profiles: str = ""  # of the area read, if it is its sample's only frame and so may be a tape

    def is_at_hand(self) -> bool:
        """Whether its files are still the ones that were counted."""
        try:
            is_whole = all(path.is_file() for path, _ in self.frame.planes)
            return bool(self.digest) and is_whole and frame_digest(self.frame) == self.digest
        except OSError:
            return False

    def moved(self, place: Callable[[Path], Path]) -> "StoredFrame":
        return replace(self, frame=self.frame.moved(place))

    def windows(self) -> list[Window]:
        """The images that a set to learn from would have of it: a photo whole, or a slide in pieces."""
        frame = self.frame
        return grid(frame.size, SLIDE_PIECE_PX / self.scale.factor if frame.is_slide else max(frame.size))


@dataclass
class StoredSample:
    name: str
    frames: list[StoredFrame] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    merged: list[str] = field(default_factory=list)  # what was counted once, though several files show it
    area_doubt: str | None = None  # why the measured area may hold some of the sample twice
    fault: str | None = None  # why it has no frames
    inputs: str = ""  # a digest of all that its scan depends on
    columns: Annotated[dict[str, Any], Field(exclude=True)] = field(default_factory=dict)  # none if no frames

    @cached_property
    def digest(self) -> str:
        """Equal for two scans that found the same boxes in the same images."""
        found = b"".join(self.columns[name].tobytes() for name in ("boxes", "objectness") if self.frames)
        images = [(each.frame.name, each.digest) for each in self.frames]
        return text_digest(self.name, images, hashlib.sha256(found).hexdigest())[:16]


@dataclass
class StoredCount:
    samples: list[StoredSample]
    policy: Policy  # with the user's threshold and taxa
    run: Path  # or the name of the model in the package
    stages: Stages
    sampling: Sampling
    pictures: bool = True
    coco: bool = False
    own_confidence: bool = False  # whether the threshold for a grain is the user's
    folder: Path = Path()  # where it was saved, by which images that moved along with it are found
    sheet: SampleSheet | None = None
    groups: Groups = field(default_factory=Groups)
    format_version: int = FORMAT_VERSION

    @property
    def study(self) -> Study:
        return Study(self.sampling, self.sheet, self.samples)

    @property
    def frames(self) -> list[tuple[StoredSample, StoredFrame]]:
        return [(sample, frame) for sample in self.samples for frame in sample.frames]

    def number_grains(self) -> None:
        """Give ids to the boxes that have none: first to the counted grains, in order, then to the rest."""
        columns = [sample.columns for sample in self.samples if sample.frames]
        last = max((each["ids"].max(initial=0) for each in columns if "ids" in each), default=0)
        fresh = [each for each in columns if "ids" not in each]
        for wanted in True, False:
            for each in fresh:
                rows = np.flatnonzero((each["inside"] & self.policy.accepts(each["objectness"])) == wanted)
                each.setdefault("ids", np.zeros(len(each["boxes"]), np.int64))[rows] = (
                    last + 1 + np.arange(len(rows))
                )
                last += len(rows)

    def save(self, root: Path) -> None:
        for sample in self.samples:
            plain = {name: np.ascontiguousarray(column) for name, column in sample.columns.items()}
            write_atomically(_columns_file(root, sample), save(plain))
        index = json.dumps(_INDEX.dump_python(self, warnings=False), default=_as_json)
        write_atomically(root / INDEX, index.encode())

    def move_images(self, place: Callable[[Path], Path]) -> None:
        for sample in self.samples:
            sample.frames = [each.moved(place) for each in sample.frames]


_INDEX = TypeAdapter(StoredCount)


def load_scan(root: Path) -> StoredCount:
    try:
        values = json.loads((root / INDEX).read_bytes())
        if values["format_version"] > FORMAT_VERSION:
            raise UserError(f"{root} was counted by a newer pollensynth. Upgrade to open it.")
        stored = _INDEX.validate_python(values | {"stages": {}})
        stored.stages = Stages(**values["stages"])
        for sample in stored.samples:
            sample.columns = load(_columns_file(root, sample).read_bytes())
    except (FileNotFoundError, LookupError, TypeError, ValueError, SafetensorError) as error:
        raise UserError(
            f"{root / SCAN} is damaged ({first_line(error)}). Count the same images into {root} again, which "
            "keeps its corrections."
        ) from None
    if (here := root.resolve()) != (before := stored.folder):
        stored.move_images(lambda path: _followed(path, before, here))
        stored.run, stored.folder = _followed(stored.run, before, here), here
    return stored


def _followed(path: Path, before: Path, here: Path) -> Path:
    """Where a file is, if it has moved along with the count's folder."""
    if path.is_absolute() and path.anchor == before.anchor:
        beside = Path(os.path.normpath(here / os.path.relpath(path, before)))
        return beside if beside.exists() and not path.exists() else path
    return path


def _columns_file(root: Path, sample: StoredSample) -> Path:
    return root / SCAN / f"{text_digest(sample.name)[:16]}.safetensors"


def _as_json(value: object) -> object:
    return sorted(value) if isinstance(value, set | frozenset) else str(value)


def frame_digest(frame: Frame) -> str:
    """Of a frame's content, whatever its name and place."""
    path, page = frame.planes[0]
    facts = path.stat()
    return text_digest(_content_digest(path, facts.st_size, facts.st_mtime_ns), page, frame.series)[:16]


@lru_cache(maxsize=2**16)
def _content_digest(path: Path, size: int, _: int) -> str:
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in range(0, size, max(PIECE_BYTES, size // PIECES)):
            file.seek(start)
            digest.update(file.read(PIECE_BYTES))
    return digest.hexdigest()
