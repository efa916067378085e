"""The cells of a CSV file or of a spreadsheet, as text."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from pollensynth.errors import UserError
from pollensynth.formats.parsing import glimpse, is_image_name, parsing, read_lines

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
FEWEST_CELLS = 5  # in a row with a box

Rows = dict[int, list[str]]  # by line number


def read_sheets(file: Path) -> dict[str, Rows]:
    """Each visible table in a file, by what a message calls it."""
    if file.suffix.lower() not in WORKBOOK_SUFFIXES:
        return {str(file): _split(file, read_lines(file))}
    try:
        with (
            parsing(file, "as a spreadsheet"),
            CalamineWorkbook.from_path(file) as workbook,
        ):
            sheets = {
                sheet.name: workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for sheet in workbook.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
            }
    except CalamineError as error:
        raise UserError(f"{file}: cannot be opened ({error}). Save it again as .xlsx or .csv.") from None
    return {
        f"{file}, sheet {name}" if len(sheets) > 1 else str(file): {
            line: list(map(_text, row)) for line, row in enumerate(rows, 1)
        }
        for name, rows in sheets.items()
    }


def first_rows(file: Path) -> list[Rows]:
    """Enough of each table to recognise it, in any encoding."""
    if file.suffix.lower() in WORKBOOK_SUFFIXES:
        return list(read_sheets(file).values())
    return [_split(file, glimpse(file).splitlines()[:500])]


def is_remark(row: Sequence[str]) -> bool:
    """A blank row, a note, a row of units or totals, or the header again."""
    if any(map(is_image_name, row)):
        return False
    filled = [cell.lower() for cell in row if cell]
    has_numbers = any(re.match(r"[-+.]?\d", cell) for cell in filled)
    return len(filled) <= 2 or not has_numbers or filled[0].rstrip(":") in ("total", "sum")


def refuse_grouped_digits(file: str, cells: list[tuple[int, str]]) -> None:
    """1,234 is a decimal only if another number in the table shows the comma to be a decimal mark."""
    doubtful = [(line, cell) for line, cell in cells if re.search(r"\d([.,]\d{3}[.,]|[\s']\d{3})", cell)]
    for mark in ",.":
        marked = [(line, cell) for line, cell in cells if mark in cell]
        if all(re.fullmatch(r"[1-9]\d?[.,]\d{3}", cell) for _, cell in marked):
            doubtful += marked
    if doubtful:
        line, cell = min(doubtful)
        raise UserError(f"{file}, line {line}: '{cell}' may have a thousands separator. Save it without one.")


def _text(cell: object) -> str:
    """Six decimals, since three could be taken for thousands."""
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell.is_integer() else f"{cell:.6f}"
    return str(cell).strip()


def _split(file: Path, lines: list[str]) -> Rows:
    """Commas come last, so that a table with decimal commas is split at its semicolons or tabs."""
    return max((split_rows(file, lines, delimiter) for delimiter in "\t;|,"), key=_fit)


def split_rows(file: Path, lines: list[str], delimiter: str) -> Rows:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        return {line: [cell.strip() for cell in row] for line, row in enumerate(reader, 1)}
    except csv.Error as error:
        raise UserError(f"{file}, line {reader.line_num}: {error}. Look for an unclosed quote.") from None


def _fit(rows: Rows) -> tuple[int, int]:
    return sum(len(row) >= FEWEST_CELLS for row in rows.values()), sum(len(row) > 1 for row in rows.values())
