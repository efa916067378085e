"""What an audit finds."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

Fault = Literal[
    "leak", "missing-image", "corrupt-image", "wrong-size", "bad-box", "bad-annotation", "conflicting-labels"
]
Note = Literal["duplicate", "missing-class", "imbalance", "no-split"]

NAMED_FILES = 4  # in a line of text


@dataclass(frozen=True)
class Finding:
    kind: Fault | Note
    files: tuple[str, ...]  # relative to the set's folder, where they are inside it
    message: str

    @staticmethod
    def about(kind: Fault | Note, root: Path, files: Iterable[Path], message: str) -> "Finding":
        names = ((file.relative_to(root) if file.is_relative_to(root) else file).as_posix() for file in files)
        return Finding(kind, tuple(dict.fromkeys(map(_printable, names))), _printable(message))

    @property
    def is_fault(self) -> bool:
        return self.kind in get_args(Fault)

    def __str__(self) -> str:
        more = f" and {len(self.files) - NAMED_FILES:,} more" if len(self.files) > NAMED_FILES else ""
        return ": ".join(filter(None, [self.kind, ", ".join(self.files[:NAMED_FILES]) + more, self.message]))


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()  # a file's name need not be valid Unicode


@dataclass(frozen=True)
class Audit:
    format: str
    images: Counter[str]  # by split
    faults: list[Finding]
    notes: list[Finding]
    report: Path | None  # the page that was written

    @property
    def ok(self) -> bool:
        return not self.faults

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "format": self.format,
            "images": dict(self.images),
            "faults": list(map(asdict, self.faults)),
            "notes": list(map(asdict, self.notes)),
            "report": self.report and str(self.report),
        }

    def __str__(self) -> str:
        lines = [*(f"Fault: {fault}" for fault in self.faults), *(f"Note: {note}" for note in self.notes)]
        sizes = ", ".join(f"{split} {count:,}" for split, count in self.images.items())
        totals = f"Images: {sizes or 0}. Faults: {len(self.faults):,}. Notes: {len(self.notes):,}."
        return "\n".join([*lines, totals])
