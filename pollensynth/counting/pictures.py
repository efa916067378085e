"""A count's pictures. Each is made once, and again only if a correction changes what it shows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress

import numpy as np

from pollensynth.boxes import as_boxes, grow_boxes, resize_boxes
from pollensynth.charts import Colour, draw_boxes
from pollensynth.counting.folder import Results
from pollensynth.counting.frames import Frame, PhotoReader, Reader, open_frame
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
        counted, keep = [grain for grain in count.grains if grain.counted], self.results.keep
        wanted = [
            grain
            for grain in counted
            if not keep(self._crop_file(grain), _moved_box(grain), self.old_crops.get(f"{grain.id:06}.jpg"))
        ]
        photo = None if count.frame.is_slide else PhotoReader(count.frame)  # decoded once for both
        for grain, pixels in self._crops(count, wanted, photo):
            self._draft(self._crop_file(grain), pixels)
        if not keep(name := f"annotated/{stem}.jpg", count.corrections_digest):
            if (whole := self._whole(count, OVERVIEW_PX, photo)) is None:
                self.results.leave(name)
            else:
                self._draft(name, annotate(whole, count, self.colours))

    def overview(self, count: FrameCount, side: int) -> np.ndarray | None:
        """Unmarked and at most that large, for the report. It is kept with the scan."""
        name = overview_file(count.stored)
        if not self.results.read(name) and (whole := self._whole(count, side)) is not None:
            self._draft(name, whole)
        return None if (pixels := self._read(name)) is None else fit(pixels, side)

    def thumbnails(self, count: FrameCount, grains: Sequence[Grain]) -> dict[int, bytes]:
        """JPEGs by id, for the report. They are kept with the scan."""
        names = {g.id: f"{SCAN}/thumbnails/{g.id}{_moved_box(g)}.jpg" for g in grains}
        found = {number: self.results.read(name) for number, name in names.items()}
        crops = [(grain, self._read(self._crop_file(grain))) for grain in grains if not found[grain.id]]
        for grain, pixels in (
            *crops,
            *self._crops(count, [grain for grain, pixels in crops if pixels is None]),
        ):
            if pixels is not None:
                found[grain.id] = self._draft(names[grain.id], fit(pixels, THUMBNAIL_PX), MAILED_QUALITY)
        return {number: content for number, content in found.items() if content}

    def with_reader(
        self, count: FrameCount, use: Callable[[Reader], object], opened: Reader | None = None
    ) -> bool:
        """Whether the frame could be read."""
        with suppress(UnreadableImage):
            if count.stored.is_at_hand():
                with nullcontext(opened) if opened else open_frame(count.frame) as reader:
                    use(reader)
                return True
        self.missing.add(count.frame)
        return False

    def _crop_file(self, grain: Grain) -> str:
        return f"crops/{self.class_folders[grain.label]}/{grain.id:06}.jpg"

    def _crops(
        self, count: FrameCount, grains: list[Grain], opened: Reader | None = None
    ) -> Iterator[tuple[Grain, np.ndarray]]:
        if not grains:
            return
        ordered = sorted(grains, key=lambda grain: grain.plane)  # a reader holds one plane at a time
        each = read_ahead if count.frame.is_slide else map
        with suppress(UnreadableImage):
            if count.stored.is_at_hand():
                with nullcontext(opened) if opened else open_frame(count.frame) as reader:
                    yield from each(lambda grain: (grain, crop(reader, grain, count.frame.size)), ordered)
                return
        self.missing.add(count.frame)

    def _whole(self, count: FrameCount, side: int, opened: Reader | None = None) -> np.ndarray | None:
        frame, read = count.frame, list[np.ndarray]()
        if frame.is_slide and count.stored.digest:
            return self._read(overview_file(count.stored))
        size, middle = scaled_size(frame.size, min(1, side / max(frame.size))), len(frame.planes) // 2
        self.with_reader(
            count, lambda reader: read.append(reader.read((0, 0, *frame.size), size, middle)), opened
        )
        return read[0] if read else None

    def _read(self, name: str) -> np.ndarray | None:
        return decode_jpeg(np.frombuffer(content, np.uint8)) if (content := self.results.read(name)) else None

    def _draft(self, name: str, pixels: np.ndarray, quality: int = JPEG_QUALITY) -> bytes:
        write_atomically(self.results.draft / name, content := encode_jpeg(pixels, quality))
        return content


def _moved_box(grain: Grain) -> str:
    """Empty while the box is the scan's own."""
    return "" if grain.row is not None else f"-{text_digest(grain.box_xyxy)[:8]}"
