"""Keeping the per-user cache within its limit, and clearing it.

Only names that pollensynth itself makes are ever removed, since the folder may hold the user's files too.
"""

import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from pollensynth.errors import UserError
from pollensynth.storage import cache_dir

LIMIT_GB = 10
COUNT_DAYS = 30  # for which an interrupted count can go on
_WORKING_FILE = r"[0-9a-f]{64}\.(safetensors|json)|\.[0-9a-f]{32}\.partial"
_SHARD = "[0-9a-f][0-9a-f]"
# Folders, as globs, with the names of their entries that a build makes again. Release 0.1.0 wrote `probes`.
_WORKING = {
    f"cutouts/{_SHARD}": _WORKING_FILE,
    f"duplicates/{_SHARD}": _WORKING_FILE,
    "duplicates": _WORKING_FILE,
    "candidates": _WORKING_FILE,
    "file-metadata": _WORKING_FILE,
    "probes": _WORKING_FILE,
    "counts": "[0-9a-f]{16}",
}


class Entry(NamedTuple):
    """A file or a folder, which is kept or removed whole."""

    last_used: float
    size: int
    path: Path


class Contents(NamedTuple):
    working: list[Entry]  # the limit applies to these alone
    downloads: list[Entry]  # their host may be gone, and a recipe may name their folder
    by_hand: list[Entry]
    unfinished_counts: list[Entry]


def cache_contents() -> Contents:
    counts, expiry = _entries("counting", "[0-9a-f]{64}"), time.time() - COUNT_DAYS * 24 * 3600
    working = [entry for folders, name in _WORKING.items() for entry in _entries(folders, name)]
    sources = [entry for entry in _entries("sources", ".+-[0-9a-f]{12}") if _is_download(entry.path)]
    return Contents(
        working + [entry for entry in counts if entry.last_used < expiry],
        sources + _entries("drawn", "[0-9a-f]{16}"),
        _entries("by-hand", ".+"),
        [entry for entry in counts if entry.last_used >= expiry],
    )


def total_size(entries: list[Entry]) -> int:
    return sum(entry.size for entry in entries)


def cache_limit() -> float:
    """In bytes. POLLENSYNTH_CACHE_GB changes it."""
    text = os.environ.get("POLLENSYNTH_CACHE_GB") or LIMIT_GB
    with suppress(ValueError):
        if 0 <= (limit := float(text) * 1e9) < math.inf:
            return limit
    raise UserError(f"POLLENSYNTH_CACHE_GB is {text!r}. Set it to a number of gigabytes, such as {LIMIT_GB}.")


def mark_used(path: Path) -> None:
    """What has gone unused the longest is removed first."""
    with suppress(OSError):  # it may be another user's
        os.utime(path)


@contextmanager
def using_cache() -> Iterator[None]:
    """No process removes anything during this block. The last to end brings the cache within its limit."""
    limit, own = cache_limit(), _locks() / f"{uuid.uuid4().hex}.lock"
    with ExitStack() as stack:
        with suppress(OSError), _gate():  # a cache that is read-only can still be read
            stack.enter_context(FileLock(own))
        yield
    with suppress(OSError), _gate():
        if not _is_in_use():
            working = sorted(cache_contents().working, reverse=True)
            for entry in working:
                if (limit := limit - entry.size) < 0:
                    _remove(entry.path)


def clear_cache(downloads: bool = False) -> int:
    """Remove what a build makes again, and with `downloads` what it would fetch. Gives the bytes freed."""
    with _gate():
        if _is_in_use():
            raise UserError(f"A build, a check or a download is using {cache_dir()}. Try again when it ends.")
        contents = cache_contents()
        entries = contents.working + (contents.downloads if downloads else [])
        for entry in entries:
            _remove(entry.path)
    return total_size(entries)


def _entries(folders: str, name: str) -> list[Entry]:
    entries = []
    for path in cache_dir().glob(f"{folders}/*"):
        if re.fullmatch(name, path.name) and not path.is_symlink():
            with suppress(FileNotFoundError):  # another process has just finished with it
                stats = [each.lstat() for each in (path, *(path.rglob("*") if path.is_dir() else ()))]
                size = sum(stat.st_size for stat in stats)
                entries.append(Entry(max(stat.st_mtime for stat in stats), size, path))
    return entries


def _is_download(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("receipt.json", "lock", "downloads"))


def _remove(path: Path) -> None:
    if path.is_dir():
        # These go first, so that a kill leaves no half of a source that passes for a whole one.
        for proof in "receipt.json", "complete":
            (path / proof).unlink(missing_ok=True)
        shutil.rmtree(path)
    else:
        path.unlink()


def _locks() -> Path:
    return cache_dir() / "pollensynth-locks"


def _gate() -> FileLock:
    """It is held while a process announces itself, and while anything is removed."""
    _locks().mkdir(parents=True, exist_ok=True)
    return FileLock(_locks() / "gate")


def _is_in_use() -> bool:
    """The system lets go of the lock of a process that was killed."""
    for path in _locks().glob("*.lock"):
        try:
            FileLock(path).acquire(blocking=False).lock.release()
        except Timeout:
            return True
        path.unlink(missing_ok=True)
    return False
