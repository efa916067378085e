"""A count's pictures. Each is made once, and again only if a correction changes what it shows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from pollensynth.boxes import as_boxes, grow_boxes, resize_boxes
from pollensynth.charts import Colour, draw_boxes
from pollensynth.counting.folder import Results
from pollensynth.counting.frames import Frame, Reader, open_frame
from pollensynth.counting.stored import SCAN, StoredCount, StoredFrame
from pollensynth.counting.tally import FrameCount, Grain
from pollensynth.digests import text_digest
from pollensynth.errors import UnreadableImage
from pollensynth.images import JPEG_QUALITY, decode_jpeg, encode_jpeg, fit, scaled_size, size_of
from pollensynth.parallel import read_ahead
from pollensynth.storage import safe_names, write_atomically
from pollensynth.tiling import window_around, window_size

Colours = dict[str, Colour]

CROP_GROWTH = 1.2
UNCOUNTED_COLOUR = (150, 150, 150)
THUMBNAIL_PX, OVERVIEW_PX = 96, 2000
MAILED_QUALITY = 75  # of the report's JPEGs


def crop(reader: Reader, grain: Grain, size: tuple[int, int]) -> np.ndarray:
    window = window_around(grow_boxes(as_boxes(grain.box_xyxy), CROP_GROWTH)[0], size)
    return reader.read(window, window_size(window), grain.plane)


def annotate(overview: np.ndarray, count: FrameCount, colours: Colours) -> np.ndarray:
    grains = count.grains
    boxes = resize_boxes(as_boxes([grain.box_xyxy for grain in grains]), count.frame.size, size_of(overview))
    labels = [grain.label if grain.counted else "" for grain in grains]
    return draw_boxes(overview, boxes, labels, [colours.get(label, UNCOUNTED_COLOUR) for label in labels])


def overview_file(stored: StoredFrame) -> str:
    """Unmarked. A slide's comes from its scan, as it may have no small level to read."""
    return f"{SCAN}/overviews/{stored.digest}.jpg"


def file_stems(stored: StoredCount) -> dict[tuple[str, str], str]:
    """By the names of the sample and the frame."""
    stems, folders = dict[tuple[str, str], str](), safe_names(each.name for each in stored.samples)
    for sample in stored.samples:
        frames, folder = [each.frame for each in sample.frames], folders[sample.name]
        # An extension, and a position's number, stay only where they alone tell two frames apart.
        uses = Counter(frame.path.stem for frame in frames)
        wanted = {f: f.path.stem if uses[f.path.stem] == 1 else f.name for f in frames}
        names = safe_names(wanted.values())
        stems |= {
            (sample.name, f.name): folder if f.is_slide and len(wanted) == 1 else f"{folder}/{names[name]}"
            for f, name in wanted.items()
        }
    return stems


class Pictures:
    """What needs an image that is no longer at hand is not made, and `missing` names the image."""

    def __init__(self, results: Results, colours: Colours) -> None:
        self.results, self.colours = results, colours
        self.class_folders = safe_names(colours)
        self.missing: set[Frame] = set()
        self.old_crops = {
            name.rpartition("/")[2]: name for name in results.marks if name.startswith("crops/")
        }

    def write(self, count: FrameCount, stem: str) -> None:
        """A frame's files in crops/ and annotated/."""
        keep, name = self.results.keep, f"annotated/{stem}.jpg"
        wanted = [
            grain
            for grain in count.counted
            if not keep(self._crop_file(grain), _moved_box(grain), self.old_crops.get(f"{grain.id:06}.jpg"))
        ]
        is_stale, is_scanned = not keep(name, count.corrections_digest), _scan_has_overview(count.stored)
        whole = self._read(overview_file(count.stored)) if is_stale and is_scanned else None
        needs_whole = is_stale and not is_scanned
        if wanted or needs_whole:
            with self._unless_missing(count), _open(count.stored) as reader:  # one decoding serves both
                for grain, pixels in _crops(reader, count.frame, wanted):
                    self._draft(self._crop_file(grain), pixels)
                if needs_whole:
                    whole = _whole(reader, count.frame, OVERVIEW_PX)
        if whole is not None:
            self._draft(name, annotate(whole, count, self.colours))
        elif is_stale:
            self.results.leave(name)

    def overview(self, count: FrameCount, side: int) -> np.ndarray | None:
        """Unmarked and at most that large, for the report. It is kept with the scan."""
        name = overview_file(count.stored)
        if not (_scan_has_overview(count.stored) or self.results.read(name)):
            with self._unless_missing(count), _open(count.stored) as reader:
                self._draft(name, _whole(reader, count.frame, side))
        return None if (pixels := self._read(name)) is None else fit(pixels, side)

    def thumbnails(self, count: FrameCount, grains: Sequence[Grain]) -> dict[int, bytes]:
        """JPEGs by id, for the report. They are kept with the scan."""
        names = {g.id: f"{SCAN}/thumbnails/{g.id}{_moved_box(g)}.jpg" for g in grains}
        found = {number: self.results.read(name) for number, name in names.items()}
        crops = {grain: self._read(self._crop_file(grain)) for grain in grains if not found[grain.id]}
        if uncut := [grain for grain, pixels in crops.items() if pixels is None]:
            with self._unless_missing(count), _open(count.stored) as reader:
                crops.update(_crops(reader, count.frame, uncut))
        for grain, pixels in crops.items():
            if pixels is not None:
                found[grain.id] = self._draft(names[grain.id], fit(pixels, THUMBNAIL_PX), MAILED_QUALITY)
        return {number: content for number, content in found.items() if content}

    @contextmanager
    def _unless_missing(self, count: FrameCount) -> Iterator[None]:
        try:
            yield
        except UnreadableImage:
            self.missing.add(count.frame)

    def _crop_file(self, grain: Grain) -> str:
        return f"crops/{self.class_folders[grain.label]}/{grain.id:06}.jpg"

    def _read(self, name: str) -> np.ndarray | None:
        return decode_jpeg(np.frombuffer(content, np.uint8)) if (content := self.results.read(name)) else None

    def _draft(self, name: str, pixels: np.ndarray, quality: int = JPEG_QUALITY) -> bytes:
        write_atomically(self.results.draft / name, content := encode_jpeg(pixels, quality))
        return content


def _open(stored: StoredFrame) -> AbstractContextManager[Reader]:
    if not stored.is_at_hand():
        raise UnreadableImage(stored.frame.path, "it is not where it was counted")
    return open_frame(stored.frame)


def _crops(reader: Reader, frame: Frame, grains: list[Grain]) -> Iterator[tuple[Grain, np.ndarray]]:
    ordered = sorted(grains, key=lambda grain: grain.plane)  # a reader holds one plane at a time
    each = read_ahead if frame.is_slide else map
    yield from each(lambda grain: (grain, crop(reader, grain, frame.size)), ordered)


def _whole(reader: Reader, frame: Frame, side: int) -> np.ndarray:
    size = scaled_size(frame.size, min(1, side / max(frame.size)))
    return reader.read((0, 0, *frame.size), size, len(frame.planes) // 2)


def _scan_has_overview(stored: StoredFrame) -> bool:
    return stored.frame.is_slide and bool(stored.digest)


def _moved_box(grain: Grain) -> str:
    """Empty while the box is the scan's own."""
    return "" if grain.row is not None else f"-{text_digest(grain.box_xyxy)[:8]}"
