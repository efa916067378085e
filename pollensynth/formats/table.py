"""CSV files and spreadsheets, with a row for each box or point."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pollensynth.errors import Skipped, UnreadableImage, UserError
from pollensynth.formats.annotations import Annotations, Region, boxes_of
from pollensynth.formats.assemble import Record, Trail, assemble, noting
from pollensynth.formats.columns import (
    HEADER_ADVICE,
    Columns,
    columns_by_content,
    columns_by_heading,
    hints_at_centres,
    image_title,
    is_imagej_header,
    is_imagej_summary,
    may_be_centres,
    names_a_point,
)
from pollensynth.formats.finder import ImageFinder, annotation_files, image_root
from pollensynth.formats.parsing import is_image_name, nonblank, number, parsing, pixel_size
from pollensynth.formats.points import has_points, point_records
from pollensynth.formats.rows import (
    FEWEST_CELLS,
    TABLE_SUFFIXES,
    Rows,
    first_rows,
    is_remark,
    read_sheets,
    refuse_grouped_digits,
)
from pollensynth.formats.shapes import settle_unnamed
from pollensynth.formats.splits import split_named
from pollensynth.images import image_size

_COORDINATES = ("x", "y", "x2", "y2", "x3", "y3", "x4", "y4", "cx", "cy", "w", "h")
_NAME_THE_POINT = "Head those columns `cx` and `cy` for the centre, or `left` and `top` for the corner"


@dataclass(frozen=True)
class _Layout:
    columns: Columns
    start: int  # the first line of data
    width: int  # in cells
    guessed: bool = False  # from the content, for want of a header
    header: Sequence[str] = ()  # the table's own


def read_tables(path: Path, trail: Trail | None = None, header: Sequence[str] = ()) -> Annotations:
    """Read a table, or all those below a folder. `header` stands in where a table has none."""
    finder = ImageFinder(image_root(path))
    records, skipped = [], []
    for file in annotation_files(path, *TABLE_SUFFIXES):
        try:
            if path.is_dir() and not any(
                _may_hold_boxes(rows) or has_points(rows, file) for rows in first_rows(file)
            ):
                continue
        except UserError as error:  # it may have nothing to do with the boxes
            skipped.append(Skipped(str(file), str(error).removeprefix(str(file)).strip(":,. ")))
            continue
        with noting(trail, file):
            sheets = read_sheets(file)
            for where, rows in sheets.items():
                if layout := _layout(rows, header):
                    records += _records(file, where, rows, layout, finder)
                elif has_points(rows, file):
                    records += point_records(file, where, rows, finder)
                elif len(sheets) == 1 or marks_places(rows):
                    reason = f"found no columns for the image, the label and the box. {HEADER_ADVICE}"
                    skipped.append(Skipped(where, reason))
    if skipped and not records:
        raise UserError(f"{skipped[0].origin}: {skipped[0].reason}.")
    annotations = assemble(settle_unnamed(records), finder.root, trail=trail)
    annotations.skipped += skipped
    return annotations


def has_boxes(rows: Rows) -> bool:
    return _layout(rows, ()) is not None


def _may_hold_boxes(rows: Rows) -> bool:
    """Unlike a list of classes or of samples."""
    wide = (row for row in rows.values() if len(row) >= FEWEST_CELLS)
    return any(any(map(is_image_name, row)) for row in wide) or has_boxes(rows)


def marks_places(rows: Rows) -> bool:
    """Whether it gives positions in images, by its headings or by several rows of numbers for one image."""
    named = [row for row in rows.values() if any(map(is_image_name, row))]
    numbered = [row for row in named if sum(bool(re.fullmatch(r"[\d.,]+", cell)) for cell in row) >= 4]
    images = {next(filter(is_image_name, row)) for row in numbered}
    return len(images) < len(numbered) or (bool(named) and any(map(names_a_point, rows.values())))


def _layout(rows: Rows, header: Sequence[str]) -> _Layout | None:
    for line, row in rows.items():
        if columns := columns_by_heading(row):
            return _Layout(columns, line + 1, len(row), header=row)
    wide = [line for line, row in rows.items() if sum(map(bool, row)) >= FEWEST_CELLS]
    named = [line for line, row in rows.items() if any(map(is_image_name, row))]
    if not wide or not named:
        return None
    if columns := columns_by_heading(header):
        return _Layout(columns, named[0], len(header))
    # A first row that is not data is a header in other words, which may well mean other things.
    columns = columns_by_content(rows[wide[0]])
    return _Layout(columns, named[0], len(rows[wide[0]]), guessed=True) if columns else None


def _records(file: Path, where: str, rows: Rows, layout: _Layout, finder: ImageFinder) -> list[Record]:
    entries = _entries(where, rows, layout)
    if is_imagej_header(layout.header):
        _refuse_scaled(where, entries)
    refuse_grouped_digits(
        where, [(line, entry.get(key, "")) for line, entry in entries.items() for key in _COORDINATES]
    )
    names = dict.fromkeys(entry["file"] for entry in entries.values())
    images = {name: finder.locate(name, file) for name in names}
    regions: dict[Path, list[Region]] = defaultdict(list)
    sizes = {}
    for line, entry in entries.items():
        with parsing(f"{where}, line {line}", "as a box"):
            regions[images[entry["file"]]] += _regions(entry)
            sizes[images[entry["file"]]] = _image_size(entry)
    unchecked = {
        images[entry["file"]]
        for entry in entries.values()
        if "guess" in entry and entry.get("verified", "").lower() not in ("true", "yes", "1")
    }
    split = split_named([file.stem])
    records = [
        Record(
            file, image, tuple(dict.fromkeys(regions[image])), size, split, model_labelled=image in unchecked
        )
        for image, size in sizes.items()
    ]
    if layout.guessed:
        return _settle_corners(where, records)
    if layout.header and may_be_centres(layout.header, layout.columns):
        if hints_at_centres(layout.header):
            raise UserError(
                f"{where}: x and y may be each grain's centre, or its box's corner. {_NAME_THE_POINT}."
            )
        _refuse_centres(where, records, _NAME_THE_POINT)
    return records


def _entries(file: str, rows: Rows, layout: _Layout) -> dict[int, dict[str, str]]:
    """The cells of each row of data, by meaning."""
    entries, is_imagej = {}, is_imagej_header(layout.header)
    for line, row in rows.items():
        if line < layout.start or is_remark(row) or is_imagej_summary(layout.header, row):
            continue
        entry = {meaning: row[index] if index < len(row) else "" for meaning, index in layout.columns.items()}
        if any("\n" in cell for cell in entry.values()):
            raise UserError(
                f"{file}, line {line}: a cell runs over several lines. Close its quote, or join them."
            )
        if not entry["file"]:
            raise UserError(f"{file}, line {line}: no image is named. Fill in the name on every row.")
        if any(row[layout.width :]):
            raise UserError(f"{file}, line {line}: more cells than columns. Quote any cell that has a comma.")
        if is_imagej:
            entry["file"] = image_title(entry["file"])
        if entry.get("folder"):
            entry["file"] = f"{entry['folder']}/{entry['file']}"
        entries[line] = entry
    return entries


def _refuse_scaled(file: str, entries: dict[int, dict[str, str]]) -> None:
    """ImageJ gives lengths in the image's unit, and does not name it. In pixels, a box's sides are whole."""
    widths = [entry.get("w", "") for entry in entries.values()]
    if 2 * sum(bool(re.search(r"[.,]\d*[1-9]", width)) for width in widths) > len(widths):
        raise UserError(
            f"{file}: ImageJ's widths are not whole numbers, so they are in µm or another unit, not pixels. "
            "Save the selections as a ROI set, or remove the scale in Analyze > Set Scale and measure again."
        )


def _regions(entry: dict[str, str]) -> list[Region]:
    """Empty for a row that only names an image, which says that it is free of grains."""
    if not any(entry.get(key) for key in ("label", "x", "y", "cx", "cy")):
        return []
    if {"x", "y", "x2", "y2", "x3", "y3", "x4", "y4"} <= entry.keys():
        xs, ys = ([number(entry[axis + corner]) for corner in ("", "2", "3", "4")] for axis in "xy")
        x, y, x2, y2 = min(xs), min(ys), max(xs), max(ys)
    elif {"x", "y", "x2", "y2"} <= entry.keys():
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


def _settle_corners(file: str, as_corners: list[Record]) -> list[Record]:
    """With no header, the last two numbers are a corner or a size: whichever gives boxes that fit."""
    as_sizes = [replace(record, regions=tuple(map(_as_size, record.regions))) for record in as_corners]
    corner_faults, size_faults = _share_of_faults(as_corners), _share_of_faults(as_sizes)
    if abs(corner_faults - size_faults) < 0.1 or min(corner_faults, size_faults) > 0.35:
        raise UserError(
            f"{file}: cannot tell whether its boxes are two corners, or a corner and a size. {HEADER_ADVICE}."
        )
    if corner_faults < size_faults:
        return as_corners
    _refuse_centres(file, as_sizes, f"{HEADER_ADVICE}, or `file,cx,cy,w,h,label` for centres")
    return as_sizes


def _refuse_centres(file: str, records: list[Record], advice: str) -> None:
    """Centres that are taken for corners push boxes past the right and lower borders only."""
    past_as_corners = past_as_centres = 0
    for record in records:
        boxes, size = boxes_of(record.regions), _size(record)
        half = (boxes[:, 2:] - boxes[:, :2]) / 2
        past_as_corners += (boxes[:, 2:] > size + half / 4).any(axis=1).sum()
        past_as_centres += (
            ((boxes[:, :2] < half * 3 / 4) | (boxes[:, :2] + half * 3 / 4 > size)).any(axis=1).sum()
        )
    if past_as_corners >= 2 + 10 * past_as_centres:
        raise UserError(f"{file}: its boxes fit the images only if x and y are their centres. {advice}.")


def _size(record: Record) -> np.ndarray:
    try:
        return np.array(image_size(record.image))
    except UnreadableImage:
        return np.full(2, np.inf)


def _as_size(region: Region) -> Region:
    x, y, width, height = region.box_xyxy
    return replace(region, box_xyxy=(x, y, x + width, y + height))


def _share_of_faults(records: list[Record]) -> float:
    """Of boxes that are inside out, or that reach well past the border."""
    faults = []
    for record in records:
        limit = 1.1 * _size(record)
        boxes = (np.array(region.box_xyxy) for region in record.regions)
        faults += [(box[2:] <= box[:2]).any() or (box[2:] > limit).any() for box in boxes]
    return sum(faults) / max(len(faults), 1)
