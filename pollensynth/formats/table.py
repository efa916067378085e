"""CSV and similar tables, with a row for each box."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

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
from pollensynth.formats.parsing import label_text, number, parsing, pixel_size, read_lines
from pollensynth.formats.splits import split_named
from pollensynth.images import image_size

TABLE_SUFFIXES = (".csv", ".tsv")
_FEWEST_CELLS = 5
_COORDINATES = ("x", "y", "x2", "y2", "cx", "cy", "w", "h")

Rows = dict[int, list[str]]  # by line number


def read_tables(path: Path, header: Sequence[str] = ()) -> Annotations:
    """Read a table, or all those below a folder. `header` stands in where a table has none."""
    finder = ImageFinder(image_root(path))
    records, skipped = [], []
    for file in annotation_files(path, *TABLE_SUFFIXES):
        rows = _rows(file)
        if layout := _layout(rows, header):
            records += _records(file, rows, *layout, finder)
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


def _layout(rows: Rows, header: Sequence[str]) -> tuple[Columns, int, bool] | None:
    """The columns, the line that the data start on, and whether the columns are a guess."""
    for line, row in rows.items():
        if columns := columns_by_heading(row):
            return columns, line + 1, False
    start = next(
        (line for line, row in rows.items() if len(row) >= _FEWEST_CELLS and any(map(is_image_name, row))), 0
    )
    if start and (columns := columns_by_heading(header)):
        return columns, start, False
    if any(sum(map(bool, row)) >= _FEWEST_CELLS for line, row in rows.items() if line < start):
        return None  # a header in other words, which may well mean other things
    columns = next(filter(None, map(columns_by_content, rows.values())), None)
    return (columns, start, True) if columns else None


def _records(
    file: Path, rows: Rows, columns: Columns, start: int, guessed: bool, finder: ImageFinder
) -> list[Record]:
    entries = _entries(
        file, {line: row for line, row in rows.items() if line >= start}, columns, rows.get(start - 1)
    )
    _refuse_grouped_digits(file, entries)
    images = {name: finder.find(name, file) for name in {entry["file"] for entry in entries.values()}}
    regions, sizes = defaultdict(list), {}
    for line, entry in entries.items():
        with parsing(f"{file}, line {line}", "as a box"):
            image = images[entry["file"]] or finder.root / PureWindowsPath(entry["file"]).name
            regions[image] += _regions(entry)
            sizes[image] = _image_size(entry)
    records = [
        Record(file, image, tuple(dict.fromkeys(regions[image])), size, split_named([file.stem]))
        for image, size in sizes.items()
    ]
    return _settle_corners(file, records) if guessed else records


def _entries(file: Path, rows: Rows, columns: Columns, header: list[str] | None) -> dict[int, dict[str, str]]:
    """The cells of each row of data, by meaning. Blank rows, notes and repeated headers are passed over."""
    entries = {}
    for line, row in rows.items():
        entry = {meaning: row[index] if index < len(row) else "" for meaning, index in columns.items()}
        is_note = sum(map(bool, row)) <= 2 and not any(map(is_image_name, row))
        if is_note or row == header:
            continue
        if not entry["file"]:
            raise UserError(f"{file}, line {line}: no image is named. Fill in the name on every row.")
        if header and columns_by_heading(header) and any(row[len(header) :]):
            raise UserError(
                f"{file}, line {line}: more cells than the header has. Put quotes around cells with a comma."
            )
        entries[line] = entry
    return entries


def _refuse_grouped_digits(file: Path, entries: dict[int, dict[str, str]]) -> None:
    """1,234 is a decimal only if another number in the table shows the comma to be one."""
    for mark in ",.":
        cells = [
            (line, entry[key])
            for line, entry in entries.items()
            for key in _COORDINATES
            if mark in entry.get(key, "")
        ]
        if cells and all(re.fullmatch(r"[1-9]\d?[.,]\d{3}", cell) for _, cell in cells):
            line, cell = cells[0]
            raise UserError(
                f"{file}, line {line}: '{cell}' could be a decimal or {cell.replace(mark, '')}. "
                "Save the numbers without a thousands separator."
            )


def _regions(entry: dict[str, str]) -> list[Region]:
    """None for a row that only names an image, which says that it is free of grains."""
    if not any(entry.get(key) for key in ("label", "x", "y", "cx", "cy")):
        return []
    if {"x", "y", "x2", "y2"} <= entry.keys():
        x, y, x2, y2 = (number(entry[key]) for key in ("x", "y", "x2", "y2"))
    else:
        width, height = number(entry["w"]), number(entry["h"])
        x = number(entry["x"]) if "x" in entry else number(entry["cx"]) - width / 2
        y = number(entry["y"]) if "y" in entry else number(entry["cy"]) - height / 2
        x2, y2 = x + width, y + height
    return [Region(label_text(entry["label"]), (x, y, x2, y2))]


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
