"""Files that hold only points: ImageJ's Cell Counter, and tables with an x and a y."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from pollensynth.formats.annotations import Region
from pollensynth.formats.assemble import Record
from pollensynth.formats.columns import Columns, columns_of_points, image_title, is_imagej_summary
from pollensynth.formats.finder import NO_PARTNER, ImageFinder
from pollensynth.formats.parsing import glimpse, nonblank, number, parsing
from pollensynth.formats.rows import Rows, is_remark, refuse_grouped_digits
from pollensynth.formats.shapes import UNNAMED, UnusableShape, point
from pollensynth.formats.splits import split_named

_TOOLS_WORDS = re.compile(
    r"(?i)^(cell.?counter|counter window|results( of)?|points)[\W_]+|[\W_]+(points|results|markers)$"
)


def is_cell_counter(file: Path) -> bool:
    return "<CellCounter_Marker_File" in glimpse(file)


def cell_counter_record(file: Path, finder: ImageFinder) -> Record:
    """A counter that was never renamed is known by its number."""
    with parsing(file, "Cell Counter XML"):
        document, regions = ElementTree.parse(file).getroot(), []
        if not (image := _partner(file, finder, document.findtext(".//Image_Filename") or "")):
            return Record(file, file, (), flaw=NO_PARTNER)
        if any(number(plane.text or 0) > 1 for plane in document.iter("MarkerZ")):
            return Record(file, image, (), flaw=str(UnusableShape.on_later_plane()))
        for counter in document.iter("Marker_Type"):
            name = (counter.findtext("Name") or "").strip()
            label = nonblank(counter.findtext("Type") if re.fullmatch(r"(Type \d+)?", name) else name, "Type")
            regions += [
                point(label, number(marker.findtext("MarkerX")), number(marker.findtext("MarkerY")))
                for marker in counter.iter("Marker")
            ]
    return Record(file, image, tuple(regions))


def _partner(file: Path, finder: ImageFinder, written: str = "") -> Path | None:
    names = file.stem, _TOOLS_WORDS.sub("", file.stem), _TOOLS_WORDS.sub("", written.strip())
    return finder.find_first(names, file)


def _layout(rows: Rows) -> tuple[Columns, dict[int, list[str]]] | None:
    """The columns, and the rows of data."""
    for line, header in rows.items():
        if columns_of_points(header, ()):
            data = {
                later: row
                for later, row in rows.items()
                if later > line and not (_is_remark(row) or is_imagej_summary(header, row))
            }
            columns = columns_of_points(header, next(iter(data.values()), ()))
            return (columns, data) if columns and data else None
    return None


def _is_remark(row: Sequence[str]) -> bool:
    """A row of just x and y is data."""
    return is_remark(row) and not (any(row) and all(re.fullmatch(r"(-?\d[\d.,]*)?", cell) for cell in row))


def has_points(rows: Rows, file: Path) -> bool:
    """A row for each photo and no class is a list of stage positions instead."""
    if not (layout := _layout(rows)):
        return False
    columns, data = layout
    if "file" not in columns:
        return _partner(file, ImageFinder(file.parent)) is not None
    return "label" in columns or len(
        {image_title(_cell(row, columns, "file")) for row in data.values()}
    ) < len(data)


def point_records(file: Path, where: str, rows: Rows, finder: ImageFinder) -> list[Record]:
    """Of a table that `has_points`."""
    layout = _layout(rows)
    assert layout
    columns, data = layout
    refuse_grouped_digits(
        where, [(line, _cell(row, columns, axis)) for line, row in data.items() for axis in "xy"]
    )
    regions: dict[str, list[Region]] = defaultdict(list)
    for line, row in data.items():
        with parsing(f"{where}, line {line}", "as a point"):
            x, y, label, name = (_cell(row, columns, key) for key in ("x", "y", "label", "file"))
            own = regions[nonblank(image_title(name), "file name") if "file" in columns else ""]
            if x or y or label:  # a photo's name alone says that it has no grain
                own.append(point(nonblank(label) if label else UNNAMED, number(x), number(y)))
    # One photo's table is named after that photo, and not after a split.
    records, split = [], split_named([file.stem]) if "file" in columns else None
    for name, own in regions.items():
        image = finder.locate(name, file) if name else _partner(file, finder)
        marks, flaw = tuple(dict.fromkeys(own)), None if image else NO_PARTNER
        records.append(Record(file, image or file, marks, split=split, flaw=flaw))
    return records


def _cell(row: Sequence[str], columns: Columns, meaning: str) -> str:
    return row[columns[meaning]] if columns.get(meaning, len(row)) < len(row) else ""
