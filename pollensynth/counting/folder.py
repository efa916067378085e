"""A count's folder: which of its files are ours, and replacing those without losing any of the user's."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pollensynth.counting.corrections import JOURNAL
from pollensynth.counting.first_release import migrate
from pollensynth.counting.stored import FORMAT_VERSION, INDEX, SCAN, StoredCount, load_scan
from pollensynth.digests import file_digest
from pollensynth.errors import UserError
from pollensynth.listing import OUTPUT_MARK
from pollensynth.staging import free_name, staged
from pollensynth.storage import move, write_atomically

RECORD, FORMAT = "count.json", "pollensynth-count"
COCO_FILE = "coco/annotations.json"
DRAFT, REVIEW = ".tally", "review"


def read_record(root: Path) -> dict[str, Any]:
    """Empty unless the folder is a count."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((root / RECORD).read_bytes())
        if record["format"] == FORMAT and isinstance(record["files"], dict):
            # A folder may come from anyone, and its record must not lead out of it.
            own = (name for name in record["files"] if not {"", ".."} & set(name.split("/")))
            return record | {"files": {n: record["files"][n] for n in own if "\\" not in n and ":" not in n}}
    return {}


def is_count(root: Path) -> bool:
    return bool(read_record(root))


def open_count(root: Path) -> StoredCount:
    if not (record := read_record(root)):
        raise UserError(f"{root} is not a count, as it has no {RECORD}. Give the folder that `count` wrote.")
    if record.get("format_version") == 1 and not (root / INDEX).exists():
        return migrate(root, record)
    return load_scan(root)


def _mark(path: Path) -> str:
    return file_digest(path)[:16]


def _is_unchanged(root: Path, name: str, marks: dict[str, str]) -> bool:
    return name in marks and (root / name).is_file() and _mark(root / name) == marks[name]


def has_corrected_coco(root: Path) -> bool:
    """A recipe may name that file, and would then get the model's labels back, or lose their images."""
    record = read_record(root)
    return (
        bool(record) and (root / COCO_FILE).is_file() and not _is_unchanged(root, COCO_FILE, record["files"])
    )


@contextmanager
def under_review(root: Path) -> Iterator[None]:
    """Held for as long as a review is open."""
    (root / REVIEW).mkdir(exist_ok=True)
    try:
        held = FileLock(root / REVIEW / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"{root} is open in `pollensynth review`. Stop that first, with Ctrl-C.") from None
    with held:
        yield


def refuse_reviewed(root: Path) -> None:
    if (root / REVIEW).is_dir() and is_count(root):
        with under_review(root):
            pass


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """An empty folder that takes the place of `out`, with its corrections and whatever else is the user's."""

    def replaceable(root: Path) -> set[Path]:
        if not (record := read_record(root)):
            return set()
        ours = {root / name for name in record["files"] if _is_unchanged(root, name, record["files"])}
        with suppress(OSError):
            if (out / JOURNAL).read_bytes().startswith((root / JOURNAL).read_bytes()):
                ours.add(root / JOURNAL)
        return ours | {root / RECORD, *root.glob(".*.lock")}

    with staged(out, replaceable, "a folder of counts that pollensynth wrote") as root:
        yield root
        refuse_reviewed(out)
        if is_count(out):
            (out / OUTPUT_MARK).write_bytes(b"")  # only the record knows what a tally has written since
            with suppress(FileNotFoundError):
                write_atomically(root / JOURNAL, (out / JOURNAL).read_bytes(), durable=True)


class Results:
    """The next state of a count's files. Write them below `draft`, or `keep` those that are still right.

    Any other file of ours is removed at the end. One that the user has edited gets `-kept` in its name.
    """

    def __init__(self, root: Path) -> None:
        record = read_record(root)
        self.root, self.draft = root, root / DRAFT
        self.marks: dict[str, str] = record.get("files", {})
        self.showed: dict[str, str] = record.get("shows", {})
        self.kept: dict[str, str] = {}  # by its new name
        self.shows: dict[str, str] = {}
        self.leave(f"{SCAN}/")

    def keep(self, name: str, shows: str = "", was: str | None = None) -> bool:
        """Whether a picture need not be made again. `shows` stands for the corrections that it depends on,
        and `was` is its name so far.
        """
        was = was or name
        self.shows[name] = shows
        if was not in self.marks or self.showed.get(was, "") != shows:
            return False
        if (
            usable := (self.root / was).is_file()
            if was == name
            else _is_unchanged(self.root, was, self.marks)
        ):
            self.kept[name] = was
        return usable

    def leave(self, folder: str) -> None:
        """A folder or a file stays as it is, whatever it shows."""
        for name in [n for n in self.marks if n.startswith(folder)] if folder.endswith("/") else [folder]:
            self.keep(name, self.showed.get(name, ""))

    def adopt(self, earlier: Path, is_wanted: Callable[[str], bool]) -> None:
        """Start from those files of an earlier count that still hold, unless the user has changed them."""
        record = read_record(earlier)
        for name in filter(is_wanted, record.get("files", {})):
            if _is_unchanged(earlier, name, record["files"]):
                (self.root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(earlier / name, self.root / name)
                self.marks[name] = record["files"][name]
                self.showed[name] = record.get("shows", {}).get(name, "")
        self.leave(f"{SCAN}/")

    def read(self, name: str) -> bytes | None:
        """A file that was kept or drafted."""
        with suppress(FileNotFoundError):
            return (self.root / self.kept[name] if name in self.kept else self.draft / name).read_bytes()
        return None

    def finish(self, settings: dict[str, object]) -> None:
        drafts = {p.relative_to(self.draft).as_posix(): p for p in self.draft.rglob("*") if p.is_file()}
        new = {name: self.marks[was] for name, was in self.kept.items()}
        new |= {name: _mark(path) for name, path in drafts.items()}
        arrivals = {name: self.root / was for name, was in self.kept.items() if was != name} | drafts
        try:
            # The scan goes first, as a count of release 0.1.0 has its only copy in the tables.
            for name in sorted(arrivals, key=lambda each: (not each.startswith(f"{SCAN}/"), each == INDEX)):
                self._place(arrivals[name], name, new[name])
            for name in self.marks.keys() - new.keys():
                if _is_unchanged(self.root, name, self.marks):
                    (self.root / name).unlink()
                with suppress(OSError):
                    (self.root / name).parent.rmdir()
            self.marks, self.showed = new, self.shows
        finally:
            record = {"format": FORMAT, "format_version": FORMAT_VERSION, **settings}
            record |= {
                "files": self.marks,
                "shows": {name: each for name, each in self.showed.items() if each},
            }
            write_atomically(self.root / RECORD, json.dumps(record, default=str).encode())

    def _place(self, source: Path, name: str, mark: str) -> None:
        target = self.root / name
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        elif _mark(target) not in (mark, self.marks.get(name)):
            move(target, free_name(target))
        move(source, target)
        self.marks[name], self.showed[name] = mark, self.shows.get(name, "")


@contextmanager
def rewriting(root: Path) -> Iterator[Results]:
    """One at a time: a second tally waits for the first."""
    with FileLock(root / f"{DRAFT}.lock"):
        shutil.rmtree(root / DRAFT, ignore_errors=True)
        try:
            yield Results(root)
        finally:
            shutil.rmtree(root / DRAFT, ignore_errors=True)
