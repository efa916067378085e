"""Errors that a user can put right."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

# Messages are written with the command's flags. These have an argument of the same name in Python.
_SAME_NAMES = (
    "agnostic air-m3 area-mm2 at cluster confidence corrections data deposit-mm2 device grain-px groups "
    "marker markers-added markers-counted markers-sd method minutes name out port predictions report resume "
    "sample-size samples size stack steps strict um-per-px workers"
)
_ARGUMENTS = {f"--{name}": name.replace("-", "_") for name in _SAME_NAMES.split()} | {
    "--classifiers": "Stages.classifiers",
    "--filter": "Stages.filter",
    "--from": "parent",
    "--no-classifier": "Stages(classify=False)",
    "--no-merge": "merge=False",
    "--no-localiser": "Stages(localiser=False)",
    "--set": "overrides",
    "--taxa": "Stages.taxa",
}
_FLAG = re.compile(r"`[^`]*`|run: pollensynth .*|(?<!\S)--[a-z\d-]+")  # a whole command stays as it is
_in_command = False


@contextmanager
def as_command() -> Iterator[None]:
    """Within this block messages name flags."""
    global _in_command
    _in_command = True
    try:
        yield
    finally:
        _in_command = False


def worded(message: str) -> str:
    """For whoever is calling: with flags in the command, and with arguments in Python."""
    if _in_command:
        return message
    return _FLAG.sub(lambda flag: f"`{_ARGUMENTS[flag[0]]}`" if flag[0] in _ARGUMENTS else flag[0], message)


class UserError(Exception):
    """A fault in the input. The message names the file, the cause and the remedy."""

    def __str__(self) -> str:
        return worded(super().__str__())


class UnreadableImage(UserError):
    """A file that cannot be decoded as an image."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}. Replace the file or take it out."


@dataclass(frozen=True)
class Skipped:
    """A file, or a part of one, that was left out while the work went on."""

    origin: str
    reason: str


def for_one(skipped: Sequence[Skipped]) -> str:
    """A sentence that gives the first as an example, to append to a message."""
    return f" For one, {skipped[0].origin}: {skipped[0].reason}." if skipped else ""


def first_line(error: object) -> str:
    """Of another library's error, to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".:")
