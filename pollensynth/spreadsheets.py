"""CSV files that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from pollensynth.storage import write_atomically


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(header)
    writer.writerows(map(_as_text, row) for row in rows)
    text = table.getvalue()
    # Without the mark, Excel garbles accents.
    write_atomically(path, text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace"))


def _as_text(cell: object) -> object:
    """A spreadsheet would run it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
