"""ImageJ's selections: a RoiSet.zip for each image, single .roi files, or the XML of its Cell Counter."""

import re
import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np
from roifile import ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from pollensynth.formats.annotations import Annotations, Region
from pollensynth.formats.assemble import Record, Trail, assemble, noting
from pollensynth.formats.finder import NO_PARTNER, ImageFinder, annotation_files, image_root
from pollensynth.formats.parsing import nonblank, parsing
from pollensynth.formats.points import cell_counter_record, is_cell_counter
from pollensynth.formats.shapes import (
    UNNAMED,
    UnusableShape,
    ellipse,
    point,
    polygon,
    rectangle,
    settle_unnamed,
)
from pollensynth.listing import list_images

_SET_WORD = re.compile(r"^roi(set|s)?[\W_]+|[\W_]*roi(set|s)?$", re.IGNORECASE)
_SERIAL = re.compile(r"([-_ ]+\d+)+$")
_NUMBERED_TYPE = re.compile(r"(hdv|type)[-_ ]+\d+[a-z]?", re.IGNORECASE)  # here the number is the taxon
_LARGEST_ROI_BYTES = 2**24


def read_imagej(path: Path, trail: Trail | None = None) -> Annotations:
    """Read a ROI set or a .roi file, or all those below a folder."""
    finder = ImageFinder(image_root(path))
    records, loose = [], defaultdict(list)
    for file in annotation_files(path, ".zip", ".roi", ".xml"):
        with noting(trail, file):
            if file.suffix.lower() == ".xml":
                records += [cell_counter_record(file, finder)] if is_cell_counter(file) else []
                continue
            if not (path.is_file() or is_roi_set(file)):
                continue
            if not (image := _partner(file, finder)):
                records.append(Record(file, file, (), flaw=NO_PARTNER))
            elif file.suffix.lower() == ".roi":
                loose[image].append(file)
            else:
                records.append(_record([file], image))
    for image, files in loose.items():
        with noting(trail, files[0]):
            records.append(_record(files, image))
    return assemble(settle_unnamed(records), finder.root, trail=trail)


def is_roi_set(file: Path) -> bool:
    """A damaged archive counts if its name says so, for the reader to report it."""
    if file.suffix.lower() != ".zip":
        return file.suffix.lower() == ".roi"
    try:
        with zipfile.ZipFile(file) as archive:
            return bool(_members(archive))
    except (OSError, zipfile.BadZipFile):
        return bool(_SET_WORD.search(file.stem))


def _members(archive: zipfile.ZipFile) -> list[PurePosixPath]:
    names = map(PurePosixPath, archive.namelist())
    return [name for name in names if name.suffix.lower() == ".roi" and not name.name.startswith(".")]


def _partner(file: Path, finder: ImageFinder) -> Path | None:
    """A ROI does not name its image. Its file or its folder does, or the image is the only one there."""
    names = file.stem, _SET_WORD.sub("", file.stem), _SET_WORD.sub("", file.parent.name)
    if image := finder.find_first(names, file):
        return image
    if file.suffix.lower() != ".roi" and _SET_WORD.sub("", file.stem):
        return None
    beside = list_images(file.parent)
    return beside[0] if len(beside) == 1 else None


def _record(files: list[Path], image: Path) -> Record:
    regions = []
    for file in files:
        with parsing(file, "as an ImageJ ROI"):
            try:
                regions += [region for name, roi in _rois(file, image) for region in _regions(roi, name)]
            except UnusableShape as error:
                return Record(file, image, (), flaw=str(error))
    return Record(files[0], image, tuple(regions))


def _rois(file: Path, image: Path) -> list[tuple[str, ImagejRoi]]:
    """Each with its name. Saving a single selection names it after its file, which may be the photo's."""
    if file.suffix.lower() == ".roi":
        roi = ImagejRoi.frombytes(file.read_bytes())
        return [("" if roi.name == image.stem else roi.name, roi)]
    with zipfile.ZipFile(file) as archive:
        rois = {
            member: ImagejRoi.frombytes(archive.open(str(member)).read(_LARGEST_ROI_BYTES))
            for member in _members(archive)
        }
    return [(roi.name or member.stem, roi) for member, roi in rois.items()]


def _regions(roi: ImagejRoi, name: str) -> list[Region]:
    if roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
        return []
    if max(roi.position, roi.z_position, roi.t_position) > 1:
        raise UnusableShape.on_later_plane()
    label = _label(name) or (str(roi.group) if roi.group else UNNAMED)
    if roi.roitype == ROI_TYPE.POINT:
        return _points(roi, label)
    if roi.composite or roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):
        return [_outlined(roi, label)]
    x, y, width, height = roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top
    box = (roi.xd, roi.yd, roi.widthd, roi.heightd) if roi.subpixelrect else (x, y, width, height)
    return [_plain(roi.roitype, label, *box)]


def _points(roi: ImagejRoi, label: str) -> list[Region]:
    """Where the multi-point tool's counters were used, they are the classes."""
    if roi.counter_positions is not None and roi.counter_positions.max() > 1:
        raise UnusableShape.on_later_plane()
    places = np.asarray(roi.coordinates()).tolist()
    labels = (
        map(str, roi.counters) if roi.counters is not None and roi.counters.any() else [label] * len(places)
    )
    return [point(name, x, y) for name, (x, y) in zip(labels, places, strict=True)]


def _plain(kind: ROI_TYPE, label: str, x: float, y: float, width: float, height: float) -> Region:
    if kind == ROI_TYPE.RECT:
        return rectangle(label, (x, y, x + width, y + height))
    if kind == ROI_TYPE.OVAL:
        return ellipse(label, (x + width / 2, y + height / 2), (width / 2, height / 2))
    raise UnusableShape.without_area(f"{kind.name.lower()} selection")


def _outlined(roi: ImagejRoi, label: str) -> Region:
    """A composite may have holes, pieces and curves, so only its bounds are taken."""
    if roi.composite:
        return rectangle(label, (roi.left, roi.top, roi.right, roi.bottom))
    region = polygon(label, np.asarray(roi.coordinates()))
    return rectangle(label, region.box_xyxy) if roi.subtype == ROI_SUBTYPE.ROTATED_RECT else region


def _label(name: str) -> str:
    """`Betula` for Betula-2, and none for ImageJ's own names, such as 0060-0070."""
    if numbered := _NUMBERED_TYPE.match(name):
        return numbered[0]
    name = _SERIAL.sub("", name.strip())
    return nonblank(name) if re.search(r"[^\W\d_]", name) else UNNAMED
