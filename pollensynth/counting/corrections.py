"""What people have said about a count's grains, and the grains as they stand after it.

Answers are only ever appended to a journal. Each names its grain by the content of the image and by its box,
so that it finds the grain again after the folder has moved, or another model has counted the same photos.
"""

import json
import os
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from filelock import FileLock
from pydantic import TypeAdapter

from pollensynth.boxes import Box, as_boxes, box_iou
from pollensynth.counting.stored import (
    Columns,
    StoredCount,
    StoredFrame,
    StoredSample,
    concatenate,
    detections_of,
)
from pollensynth.errors import UserError, first_line
from pollensynth.inference.policy import Policy
from pollensynth.storage import ON_WINDOWS
from pollensynth.taxonomy import UNKNOWN, ClassRole, label_key, role_of

JOURNAL = "corrections.jsonl"
NOT_POLLEN = "not-pollen"
LONGEST_NAME = 120
SAME_GRAIN_IOU = 0.35  # between the boxes of two models
FOUND_BONUS = 0.2  # an answer goes to a counted box rather than to a near miss beside it
STALE_AUDIT = 10  # after so many other answers, the next audit starts afresh


@dataclass(frozen=True, slots=True)
class Answer:
    sample: str
    image: str
    digest: str  # of the image
    scan: str  # the digest of the sample's scan that the person saw
    box: Box  # as that scan had it, or as it was first drawn
    plane: int = 0
    label: str | None = None  # None if only the box is moved
    moved: Box | None = None
    inside: bool = True


@dataclass(frozen=True)
class Action:
    """One line of the journal. It counts whole or not at all."""

    answers: Sequence[Answer] = ()
    by: Literal["review", "table"] = "review"
    roles: dict[str, ClassRole] = field(default_factory=dict)  # of new names
    audited: str | None = None  # the label that a grain had when it was drawn at random
    undoes: str | None = None  # the key of another action
    key: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))


_ACTION = TypeAdapter(Action)


class Journal:
    def __init__(self, root: Path) -> None:
        self.path, self.actions, self._read_to = root / JOURNAL, list[Action](), 0
        self.refresh()

    def refresh(self) -> bool:
        """Read what has been appended, by any process, and tell whether there was any."""
        before = len(self.actions)
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._read_to)
            for line in file:
                try:
                    self.actions += [_ACTION.validate_python(json.loads(line))] if line.strip() else []
                except ValueError as error:
                    if not line.endswith(b"\n"):
                        break  # a kill cut it short, so it was never acknowledged
                    raise UserError(
                        f"{self.path}: entry {len(self.actions) + 1} is damaged ({first_line(error)}). "
                        "Restore the file, or delete that line."
                    ) from None
                self._read_to += len(line)
        return len(self.actions) > before

    def append(self, action: Action) -> None:
        """It is on the disk when this returns."""
        line = json.dumps(_ACTION.dump_python(action), separators=(",", ":")).encode()
        with FileLock(self.path.with_name(".corrections.lock")), self.path.open("a+b") as file:
            self.refresh()
            file.truncate(self._read_to)
            file.seek(max(self._read_to - 1, 0))
            file.write((b"" if file.read(1) in (b"", b"\n") else b"\n") + line + b"\n")
            file.flush()
            os.fsync(file.fileno())
            if not self.actions and not ON_WINDOWS:  # a new file's name must reach the disk too
                os.fsync(folder := os.open(self.path.parent, os.O_RDONLY))
                os.close(folder)
            self.actions.append(action)
            self._read_to = file.tell()


def standing(actions: Sequence[Action]) -> list[Action]:
    """Those that were not undone. An undo can itself be undone."""
    undone, kept = set[str | None](), []
    for action in reversed(actions):
        if action.key not in undone:
            undone.add(action.undoes)
            kept.append(action)
    return kept[::-1]


class Audit(NamedTuple):
    """Of the latest grains that were drawn at random and checked."""

    checked: int = 0
    wrong: int = 0
    answered_since: int = 0


@dataclass(frozen=True)
class Grains:
    """Every box of a count, with a row for each: those of the scan in its order, then those of answers."""

    stored: StoredCount
    policy: Policy  # with the names that answers brought
    ids: np.ndarray
    samples: np.ndarray  # places in `stored.samples`
    frames: np.ndarray  # places in `stored.frames`
    rows: np.ndarray  # places in the sample's columns, or -1 if the scan has no such box
    anchors: np.ndarray  # the boxes before any was moved
    boxes: np.ndarray
    planes: np.ndarray
    inside: np.ndarray
    objectness: np.ndarray
    names: np.ndarray  # what the model calls each, if it is a grain
    labels: np.ndarray  # a class, UNKNOWN, or NOT_POLLEN, which a near miss is too
    best_guesses: np.ndarray
    confidences: np.ndarray
    verified: np.ndarray  # whether a person gave the label
    learnt: np.ndarray  # whether the review's learner did
    unplaced: int = 0  # answers about images that this count does not have
    unlearnt: int = 0  # labels of the last review that a new scan has outdated
    audit: Audit = field(default_factory=Audit)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def counted(self) -> np.ndarray:
        return self.inside & (self.labels != NOT_POLLEN)

    @property
    def moved(self) -> np.ndarray:
        return (self.boxes != self.anchors).any(axis=1)

    @cached_property
    def read_at_px(self) -> np.ndarray:
        """The typical grain's width, by the scale that each one's frame was read at."""
        return np.array([frame.scale.grain_px for _, frame in self.stored.frames])[self.frames]

    def rows_of(self, ids: Sequence[int]) -> np.ndarray:
        """-1 for an id that no grain has."""
        places = np.full(self.ids.max(initial=0) + 2, -1)
        places[self.ids] = np.arange(len(self))
        return places[[min(max(each, 0), len(places) - 1) for each in ids]]

    def answers(self, rows: Iterable[int], label: str | None, moved: Box | None = None) -> list[Answer]:
        frames = self.stored.frames
        return [
            Answer(
                *place_of(*frames[self.frames[row]]),
                tuple(self.anchors[row].tolist()),
                int(self.planes[row]),
                label,
                moved,
                bool(self.inside[row]),
            )
            for row in rows
        ]

    def class_named(self, name: str) -> str:
        """A name that is in use, however it is typed, or else the new name."""
        name = " ".join(name.split())
        if (
            not label_key(name)
            or len(name) > LONGEST_NAME
            or re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", name)
        ):
            raise UserError(f"A class needs a name of 1 to {LONGEST_NAME} printable characters.")
        known = (NOT_POLLEN, UNKNOWN, *self.policy.roles)
        return next((each for each in known if label_key(each) == label_key(name)), name)


def place_of(sample: StoredSample, stored: StoredFrame) -> tuple[str, str, str, str]:
    """The first four fields of an answer."""
    return sample.name, stored.frame.name, stored.digest, sample.digest


def scanned_grains(stored: StoredCount, policy: Policy) -> Grains:
    """As the model labels them."""
    parts, first_frame = [], 0
    for number, sample in enumerate(stored.samples):
        if sample.frames:
            parts.append(_labelled(sample.columns, policy, number, first_frame))
        first_frame += len(sample.frames)
    with_families = replace(policy, roles=policy.label_roles)
    return Grains(stored, with_families, **concatenate(parts))  # type: ignore[arg-type]


def _labelled(columns: Columns, policy: Policy, sample: int, first_frame: int) -> Columns:
    found, names = policy.label(detections_of(columns)), np.array([*policy.class_names, UNKNOWN], object)
    labels = names[columns["fixed_classes"]] if "fixed_classes" in columns else found.labels.astype(object)
    return {name: columns[name] for name in ("ids", "boxes", "planes", "inside", "objectness")} | {
        "samples": np.full(len(found), sample),
        "frames": columns["frames"] + first_frame,
        "rows": np.arange(len(found)),
        "anchors": found.boxes,
        "names": labels,
        "labels": np.where(policy.accepts(found.objectness), labels, NOT_POLLEN),
        "best_guesses": names[found.classes],
        "confidences": found.scores,
        "verified": np.zeros(len(found), bool),
        "learnt": np.zeros(len(found), bool),
    }


_Place = tuple[str, str, str, str]
_Spot = tuple[_Place, Box]


def with_answers(scanned: Grains, actions: Sequence[Action]) -> Grains:
    if not actions:
        return scanned
    live = standing(actions)
    said = [(_spot(answer), answer) for action in live for answer in action.answers]
    # Undone answers keep their places, so that the ids of added grains never shift.
    first: dict[_Spot, Answer] = {}
    for answer in (answer for action in actions for answer in action.answers):
        first.setdefault(_spot(answer), answer)
    rows, added = _find_again(scanned, first, said)
    grains, roles = _extended(scanned, added), dict(scanned.policy.roles)
    spellings = {label_key(name): name for name in (NOT_POLLEN, UNKNOWN, *roles)}
    stated = {name: role for action in live for name, role in action.roles.items()}
    names = {}
    for label in dict.fromkeys(answer.label for spot, answer in said if answer.label and spot in rows):
        name = names[label] = spellings.setdefault(label_key(label), label)
        if name not in (NOT_POLLEN, UNKNOWN):
            roles.setdefault(name, role_of(name, stated))
    for spot, answer in said:
        if (row := rows.get(spot)) is not None:
            if answer.label:
                grains.labels[row], grains.verified[row] = names[answer.label], True
            if answer.moved:
                grains.boxes[row] = answer.moved
    return replace(
        grains,
        policy=replace(scanned.policy, roles=roles),
        unplaced=len({spot for spot, _ in said} - rows.keys()),
        audit=_audit(live, {sample.digest for sample in scanned.stored.samples}),
    )


def _spot(answer: Answer) -> _Spot:
    return (answer.sample, answer.image, answer.digest, answer.scan), answer.box


def _find_again(
    scanned: Grains, first: dict[_Spot, Answer], said: list[tuple[_Spot, Answer]]
) -> tuple[dict[_Spot, int], list[tuple[int, Answer]]]:
    """The row of each spot, and the frame and first answer of each that needs a row of its own."""
    by_place: dict[_Place, list[Box]] = defaultdict(list)
    for place, box in first:
        by_place[place].append(box)
    moved = {spot: answer.moved for spot, answer in said if answer.moved}
    labels = {spot: answer.label for spot, answer in said if answer.label}
    frames, order = scanned.stored.frames, {spot: number for number, spot in enumerate(first)}
    starts = np.searchsorted(scanned.frames, np.arange(len(frames) + 1))
    homes: dict[_Spot, int | _Spot] = {}  # a scanned row, or the spot that added the grain
    added: dict[int, list[_Spot]] = defaultdict(list)
    for place, frame in _frames_of(scanned.stored, by_place).items():
        own, spots = slice(starts[frame], starts[frame + 1]), [(place, box) for box in by_place[place]]
        targets: list[int | _Spot] = [*range(own.start, own.stop), *added[frame]]
        boxes = [*map(tuple, scanned.anchors[own].tolist()), *(box for _, box in added[frame])]
        exact = {box: column for column, box in enumerate(boxes)}
        matches = {number: exact[box] for number, (_, box) in enumerate(spots) if box in exact}
        if place[3] != frames[frame][0].digest:
            drawn = as_boxes([moved.get(spot, spot[1]) for spot in spots])
            bonus = FOUND_BONUS * np.append(scanned.labels[own] != NOT_POLLEN, np.ones(len(added[frame])))
            is_grain = [labels.get(spot) != NOT_POLLEN for spot in spots]
            _pair_off(matches, drawn, as_boxes(boxes), bonus, is_grain)
        for number, spot in enumerate(spots):
            homes[spot] = targets[matches[number]] if number in matches else spot
            added[frame] += [spot] * (number not in matches)
    new = sorted(((spot, frame) for frame in added for spot in added[frame]), key=lambda each: order[each[0]])
    new_rows = {spot: row for row, (spot, _) in enumerate(new, len(scanned))}
    rows = {spot: home if isinstance(home, int) else new_rows[home] for spot, home in homes.items()}
    return rows, [(frame, first[spot]) for spot, frame in new]


def _frames_of(stored: StoredCount, places: Iterable[_Place]) -> dict[_Place, int]:
    """Each image by its content. Names choose among copies, and stand in for release 0.1.0."""
    known = [place_of(*each) for each in stored.frames]
    by_digest, by_name = defaultdict(list), {each[:2]: number for number, each in enumerate(known)}
    for number, each in enumerate(known):
        by_digest[each[2]].append(number)
    found = {}
    for place in places:
        sample, image, digest, _ = place
        named = by_name.get((sample, image))
        if named is not None and (digest == known[named][2] or not (digest and known[named][2])):
            found[place] = named
        elif digest and by_digest[digest]:
            found[place] = max(by_digest[digest], key=lambda n: (known[n][0] == sample, known[n][1] == image))
    return found


def _pair_off(
    matches: dict[int, int], drawn: np.ndarray, boxes: np.ndarray, bonus: np.ndarray, is_grain: list[bool]
) -> None:
    """One box for one answer. Grains choose first, as what was taken out may have been a grain's double."""
    offers = []
    for number in set(range(len(drawn))) - matches.keys():
        overlaps = box_iou(drawn[[number]], boxes)[0]
        offers += [
            (is_grain[number], overlaps[column] + bonus[column], number, int(column))
            for column in np.flatnonzero(overlaps >= SAME_GRAIN_IOU)
        ]
    taken = set(matches.values())
    for *_, number, column in sorted(offers, reverse=True):
        if number not in matches and column not in taken:
            matches[number] = column
            taken.add(column)


def _extended(scanned: Grains, added: list[tuple[int, Answer]]) -> Grains:
    """A copy, with rows that are no grains until an answer says so."""
    sizes = [len(sample.frames) for sample in scanned.stored.samples]
    depths = [len(each.frame.planes) for _, each in scanned.stored.frames]
    frames, boxes = np.array([frame for frame, _ in added], int), as_boxes([each.box for _, each in added])
    more = {
        "ids": scanned.ids.max(initial=0) + 1 + np.arange(len(added)),
        "samples": np.repeat(np.arange(len(sizes)), sizes)[frames],
        "frames": frames,
        "anchors": boxes,
        "boxes": boxes,
        "planes": [min(each.plane, depths[n] - 1) for n, each in added],
        "inside": [each.inside for _, each in added],
    }
    alike = {"rows": -1, "objectness": 0, "confidences": 0, "verified": False, "learnt": False}
    alike |= {"names": UNKNOWN, "labels": NOT_POLLEN, "best_guesses": UNKNOWN}  # type: ignore[dict-item]
    more |= {name: [value] * len(added) for name, value in alike.items()}
    before = {name: getattr(scanned, name) for name in more}
    columns: dict[str, Any] = {
        n: np.concatenate([old, np.array(more[n], old.dtype)]) for n, old in before.items()
    }
    return replace(scanned, **columns)


def _audit(live: list[Action], scans: set[str]) -> Audit:
    checked = wrong = since = 0
    for action in live:
        if action.audited is None:
            since += len(action.answers)
        elif (answer := action.answers[0]).scan in scans:
            checked, wrong = (0, 0) if since > STALE_AUDIT else (checked, wrong)
            checked, wrong, since = checked + 1, wrong + (answer.label != action.audited), 0
    return Audit(checked, wrong, since if checked else 0)
