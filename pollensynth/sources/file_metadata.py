"""Each source file's checksum and size, remembered for as long as the file is untouched."""

import time
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from pollensynth.cache import mark_used
from pollensynth.digests import code_digest, file_digest, text_digest
from pollensynth.errors import UnreadableImage
from pollensynth.images import image_size
from pollensynth.parallel import parallel_map
from pollensynth.storage import cache_dir, write_atomically

FileMetadata = tuple[str, tuple[int, int]]  # the digest, and the upright width and height

FILES_WORTH_WORKERS = 5000
SETTLED_NS = 3 * 10**9  # some disks keep times to two seconds, so a newer file could change unnoticed
_MEMO = TypeAdapter(dict[str, FileMetadata])


def read_metadata(paths: list[Path], root: Path, workers: int | None, title: str) -> list[FileMetadata | str]:
    """For each file of the source at `root`, its metadata or why it has none."""
    file, known = cache_dir() / "file-metadata" / f"{text_digest(code_digest(), root)}.json", {}
    mark_used(file)
    with suppress(FileNotFoundError, ValidationError):
        known = _MEMO.validate_json(file.read_bytes())
    stamps = {path: _stamp(path) for path in paths}
    results: dict[Path, FileMetadata | str] = {
        path: known[stamp] for path, stamp in stamps.items() if stamp in known
    }
    if missing := [path for path in paths if path not in results]:
        workers = workers if len(missing) > FILES_WORTH_WORKERS else 1
        results.update(zip(missing, parallel_map(_read, missing, workers, title), strict=True))
        kept = {
            stamp: metadata
            for path, stamp in stamps.items()
            if stamp and isinstance(metadata := results[path], tuple)
        }
        write_atomically(file, _MEMO.dump_json(kept))
    return [results[path] for path in paths]


def _stamp(path: Path) -> str | None:
    """The change time moves even where a tool puts the modification time back."""
    with suppress(OSError):
        stat = path.stat()
        if max(stat.st_mtime_ns, stat.st_ctime_ns) < time.time_ns() - SETTLED_NS:
            return text_digest(str(path), stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)[:24]
    return None


def _read(path: Path) -> FileMetadata | str:
    try:
        size = image_size(path)
    except UnreadableImage as error:
        return error.reason
    return file_digest(path), size
