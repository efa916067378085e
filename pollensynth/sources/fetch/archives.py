"""Unpack zip, tar, 7z and RAR archives, without letting a member leave its folder or fill the disk."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Any

from pollensynth.console import progress_bar
from pollensynth.errors import UserError
from pollensynth.storage import no_room, room_in

ARCHIVE_SUFFIX = re.compile(r"\.(zip|rar|7z|tgz|tar(\.(gz|bz2|xz|zst))?)$", re.IGNORECASE)
FREE_EXPANSION_BYTES = 500_000_000  # any archive may grow to this size,
MAX_EXPANSION = 100  # or by this factor, which is far more than images compress
BLOCK_BYTES = 1 << 16
MEMBER_OVERHEAD_BYTES = 4096  # an empty file takes room too


def path_inside(folder: Path, name: str, container: object) -> Path:
    """Where `name`, which a stranger chose, goes below `folder`."""
    path = PureWindowsPath(name)  # reads both kinds of slash, and drive letters
    if path.anchor or ".." in path.parts:
        raise UserError(f"{container}: {name!r} would land outside its folder. Get a clean copy of the data.")
    return folder.joinpath(*path.parts)


def unpack(archive: Path, folder: Path, label: str) -> None:
    """`label` is the archive's name in progress bars."""
    libarchive = _load_libarchive()
    folder.mkdir(parents=True, exist_ok=True)
    size, room, written = archive.stat().st_size, room_in(folder), 0
    try:
        with libarchive.file_reader(str(archive)) as members, progress_bar() as bar:
            task = bar.add_task(f"Unpacking {label}", total=size)
            for step in (step for member in members for step in _write(member, folder, archive)):
                written += step
                if written > room:
                    raise no_room(archive, folder)
                if written > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * size):
                    raise _unusable(archive, f"it grows to over {MAX_EXPANSION} times its size")
                bar.update(task, completed=members.bytes_read)
    except libarchive.ArchiveError as error:
        raise _unusable(archive, error.msg or "it is damaged") from None
    except OSError as error:
        raise _unusable(archive, f"{error.filename or folder}: {error.strerror}") from None
    if not any(folder.iterdir()):
        raise _unusable(archive, "it holds no files")


def _write(member: Any, folder: Path, archive: Path) -> Iterator[int]:
    """Yields each number of bytes before writing it. Symbolic links and devices are never made."""
    target = path_inside(folder, _decoded(member.pathname, archive), archive)
    if not (member.isreg or member.islnk):
        return
    yield MEMBER_OVERHEAD_BYTES * len(target.relative_to(folder).parts)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if member.islnk:  # how tar stores a second name for a file
        os.link(path_inside(folder, _decoded(member.linkpath, archive), archive), target)
        return
    size = member.size
    with target.open("wb") as output:
        for block in member.get_blocks(BLOCK_BYTES):
            yield len(block)
            output.write(block)
        # libarchive only warns of a zip member's wrong CRC, and then the length is off.
        if size is not None and output.tell() != size:
            raise _unusable(archive, f"{target.name} is damaged")


def _decoded(name: str | bytes | None, archive: Path) -> str:
    if name is None:
        raise _unusable(archive, "a file's name needs a UTF-8 locale, such as LC_ALL=C.UTF-8")
    return name.decode("cp437") if isinstance(name, bytes) else name  # zip's encoding before UTF-8


def _unusable(archive: Path, reason: str) -> UserError:
    return UserError(
        f"{archive}: cannot be unpacked: {reason.rstrip('.')}. Delete it and download it again, "
        "or unpack it with another program and give the folder as the source's `path`."
    )


def _load_libarchive() -> ModuleType:
    try:
        import libarchive
    except (AttributeError, OSError, TypeError):  # how ctypes reports a missing library, by platform
        raise UserError(
            "Unpacking needs the libarchive library. Install it with `apt install libarchive-dev`, "
            "`brew install libarchive` or `conda install libarchive`."
        ) from None
    return libarchive
