"""CSV and similar tables, with a row for each box."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pollensynth.errors import Skipped, UnreadableImage, UserError
from pollensynth.formats.annotations import Annotations, Region
from pollensynth.formats.assemble import Record, assemble
from pollensynth.formats.columns import (
    HEADER_ADVICE,
    Columns,
    columns_by_content,
    columns_by_heading,
    is_image_name,
)
from pollensynth.formats.finder import ImageFinder, annotation_files, image_root
from pollensynth.formats.parsing import nonblank, number, parsing, pixel_size, read_lines
from pollensynth.formats.splits import split_named
from pollensynth.images import image_size

TABLE_SUFFIXES = (".csv", ".tsv")
_FEWEST_CELLS = 5
_COORDINATES = ("x", "y", "x2", "y2", "cx", "cy", "w", "h")

Rows = dict[int, list[str]]  # by line number


@dataclass(frozen=True)
class _Layout:
    columns: Columns
    start: int  # the first line of data
    width: int  # in cells
    guessed: bool = False  # from the content, for want of a header


def read_tables(path: Path, header: Sequence[str] = ()) -> Annotations:
    """Read a table, or all those below a folder. `header` stands in where a table has none."""
    finder = ImageFinder(image_root(path))
    records, skipped = [], []
    for file in annotation_files(path, *TABLE_SUFFIXES):
        rows = _rows(file)
        if layout := _layout(rows, header):
            records += _records(file, rows, layout, finder)
        elif path.is_file() or is_table(file):
            skipped.append(
                Skipped(str(file), f"found no columns for the image, the label and the box. {HEADER_ADVICE}")
            )
    if skipped and not records:
        raise UserError(f"{skipped[0].origin}: {skipped[0].reason}.")
    annotations = assemble(records, finder.root)
    annotations.skipped += skipped
    return annotations


def is_table(file: Path) -> bool:
    """Whether it is wide enough for boxes and names images, unlike a list of classes or of samples."""
    rows = [row for row in _rows(file).values() if len(row) >= _FEWEST_CELLS]
    return any(any(map(is_image_name, row)) or columns_by_heading(row) for row in rows)


def _rows(file: Path) -> Rows:
    """Commas come last, so that a table with decimal commas is split at its semicolons or tabs."""
    lines = [f"{line}\n" for line in read_lines(file)]
    readings = []
    for delimiter in "\t;|,":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            readings.append({line: [cell.strip() for cell in row] for line, row in enumerate(reader, 1)})
        except csv.Error as error:
            raise UserError(f"{file}, line {reader.line_num}: {error}. Look for an unclosed quote.") from None
    return max(readings, key=lambda rows: sum(len(row) >= _FEWEST_CELLS for row in rows.values()))


def _layout(rows: Rows, header: Sequence[str]) -> _Layout | None:
    for line, row in rows.items():
        if columns := columns_by_heading(row):
            return _Layout(columns, line + 1, len(row))
    wide = [line for line, row in rows.items() if sum(map(bool, row)) >= _FEWEST_CELLS]
    named = [line for line, row in rows.items() if any(map(is_image_name, row))]
    if not wide or not named:
        return None
    if columns := columns_by_heading(header):
        return _Layout(columns, named[0], len(header))
    # A first row that is not data is a header in other words, which may well mean other things.
    columns = columns_by_content(rows[wide[0]])
    return _Layout(columns, named[0], len(rows[wide[0]]), guessed=True) if columns else None


def _records(file: Path, rows: Rows, layout: _Layout, finder: ImageFinder) -> list[Record]:
    entries = _entries(file, rows, layout)
    _refuse_grouped_digits(file, entries)
    names = dict.fromkeys(entry["file"] for entry in entries.values())
    images = {name: finder.locate(name, file) for name in names}
    regions: dict[Path, list[Region]] = defaultdict(list)
    sizes = {}
    for line, entry in entries.items():
        with parsing(f"{file}, line {line}", "as a box"):
            regions[images[entry["file"]]] += _regions(entry)
            sizes[images[entry["file"]]] = _image_size(entry)
    records = [
        Record(file, image, tuple(dict.fromkeys(regions[image])), size, split_named([file.stem]))
        for image, size in sizes.items()
    ]
    return _settle_corners(file, records) if layout.guessed else records


def _entries(file: Path, rows: Rows, layout: _Layout) -> dict[int, dict[str, str]]:
    """The cells of each row of data, by meaning."""
    entries = {}
    for line, row in rows.items():
        if line < layout.start or _is_remark(row):
            continue
        entry = {meaning: row[index] if index < len(row) else "" for meaning, index in layout.columns.items()}
        if any("\n" in cell for cell in entry.values()):
            raise UserError(f"{file}, line {line}: a cell runs over several lines. Close its quote.")
        if not entry["file"]:
            raise UserError(f"{file}, line {line}: no image is named. Fill in the name on every row.")
        if any(row[layout.width :]):
            raise UserError(f"{file}, line {line}: more cells than columns. Quote any cell that has a comma.")
        entries[line] = entry
    return entries


def _is_remark(row: list[str]) -> bool:
    """A blank row, a note, a row of units or totals, or the header again."""
    if any(map(is_image_name, row)):
        return False
    filled = [cell.lower() for cell in row if cell]
    has_numbers = any(re.match(r"[-+.]?\d", cell) for cell in filled)
    return len(filled) <= 2 or not has_numbers or filled[0].rstrip(":") in ("total", "sum")


def _refuse_grouped_digits(file: Path, entries: dict[int, dict[str, str]]) -> None:
    """1,234 is a decimal only if another number in the table shows the comma to be a decimal mark."""
    cells = [(line, entry[key]) for line, entry in entries.items() for key in _COORDINATES if key in entry]
    doubtful = [(line, cell) for line, cell in cells if re.search(r"\d([.,]\d{3}[.,]|[\s']\d{3})", cell)]
    for mark in ",.":
        marked = [(line, cell) for line, cell in cells if mark in cell]
        if all(re.fullmatch(r"[1-9]\d?[.,]\d{3}", cell) for _, cell in marked):
            doubtful += marked
    if doubtful:
        line, cell = min(doubtful)
        raise UserError(f"{file}, line {line}: '{cell}' may have a thousands separator. Save it without one.")


def _regions(entry: dict[str, str]) -> list[Region]:
    """Empty for a row that only names an image, which says that it is free of grains."""
    if not any(entry.get(key) for key in ("label", "x", "y", "cx", "cy")):
        return []
    if {"x", "y", "x2", "y2"} <= entry.keys():
        x, y, x2, y2 = (number(entry[key]) for key in ("x", "y", "x2", "y2"))
    else:
        width, height = number(entry["w"]), number(entry["h"])
        x = number(entry["x"]) if "x" in entry else number(entry["cx"]) - width / 2
        y = number(entry["y"]) if "y" in entry else number(entry["cy"]) - height / 2
        x2, y2 = x + width, y + height
    return [Region(nonblank(entry["label"]), (x, y, x2, y2))]


def _image_size(entry: dict[str, str]) -> tuple[int, int] | None:
    """Beside corners, `width` and `height` are the image's, unless they are the box's own."""
    if all(entry.get(key) for key in ("x", "x2", "w", "h")) and "image_width" not in entry:
        is_box_width = abs(number(entry["x2"]) - number(entry["x"]) - number(entry["w"])) <= 1
        return None if is_box_width else pixel_size(entry["w"], entry["h"])
    return pixel_size(entry.get("image_width"), entry.get("image_height"))


def _settle_corners(file: Path, as_corners: list[Record]) -> list[Record]:
    """With no header, the last two numbers are a corner or a size: whichever gives boxes that fit."""
    as_sizes = [replace(record, regions=tuple(map(_as_size, record.regions))) for record in as_corners]
    corner_faults, size_faults = _share_of_faults(as_corners), _share_of_faults(as_sizes)
    if abs(corner_faults - size_faults) < 0.1 or min(corner_faults, size_faults) > 0.35:
        raise UserError(
            f"{file}: cannot tell whether its boxes are two corners, or a corner and a size. {HEADER_ADVICE}."
        )
    return as_corners if corner_faults < size_faults else as_sizes


def _as_size(region: Region) -> Region:
    x, y, width, height = region.box_xyxy
    return replace(region, box_xyxy=(x, y, x + width, y + height))


def _share_of_faults(records: list[Record]) -> float:
    """Of boxes that are inside out, or that reach well past the border."""
    faults = []
    for record in records:
        try:
            limit = 1.1 * np.array(image_size(record.image))
        except UnreadableImage:
            limit = np.full(2, np.inf)
        boxes = (np.array(region.box_xyxy) for region in record.regions)
        faults += [(box[2:] <= box[:2]).any() or (box[2:] > limit).any() for box in boxes]
    return sum(faults) / max(len(faults), 1)
