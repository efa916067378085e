"""An open review: the count as it stands, the answers that change it, and the work behind the page."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from threading import Event, RLock, Thread
from typing import Literal, NamedTuple

import numpy as np

from pollensynth.boxes import Box, as_boxes, box_iou, crop_boxes
from pollensynth.counting.corrections import (
    NOT_POLLEN,
    Action,
    Answer,
    Grains,
    Journal,
    place_of,
    scanned_grains,
    standing,
    with_answers,
)
from pollensynth.counting.folder import open_count
from pollensynth.counting.learnt import save_learnt, with_learnt
from pollensynth.counting.outputs import tally
from pollensynth.errors import UserError, first_line
from pollensynth.review.embeddings import CACHE, Cache, Embedder, Pictures, Progress, keys_of
from pollensynth.review.learner import UNNAMED, Learner, Projection, clusters, squared_distances
from pollensynth.taxonomy import UNKNOWN, ClassRole, role_of

SMALLEST_BOX_PX = 3
FIRST_LESSON = 1000  # embeddings; the learner starts again each time that they have doubled
SAME_BOX_IOU = 0.6
MOST_ALIKE = 500

Shown = Literal["counted", "unverified", "unnamed", "verified", "near-misses", "taken-out"]
Order = Literal["class", "likeness", "doubt", "place"]


class Group(NamedTuple):
    title: str
    rows: np.ndarray


class Session:
    """Hold `lock` while reading or changing it."""

    def __init__(self, root: Path) -> None:
        self.root, self.lock = root, RLock()
        self.stored = open_count(root)
        self.scanned, self.journal = scanned_grains(self.stored, self.stored.policy), Journal(root)
        self.cache = Cache(root / CACHE)
        self.pictures = Pictures(root, self.cache)
        self.embedder = Embedder(self.stored, self.pictures)
        self.points: np.ndarray | None = None
        self.clusters: tuple[np.ndarray, np.ndarray] | None = None  # of the scan's rows
        self.learner: Learner | None = None
        self.progress: Progress | None = Progress(0, len(self.scanned))
        self.fault: str | None = None  # why nothing is learnt
        self.version, self.is_tallied = 0, True
        self._drawn: int | None = None  # the row that the audit waits for
        self._redrawn = np.zeros(0, int)  # rows whose box was drawn or moved, if only until an undo
        self._wake, self._closing = Event(), Event()
        self._worker = Thread(target=self._work, daemon=True)
        self._update()

    def start(self) -> None:
        self._worker.start()

    def close(self) -> None:
        self._closing.set()
        self._wake.set()
        if self._worker.is_alive():
            self._worker.join()
        self.cache.close()

    def refresh(self) -> None:
        """Take in what `tally --corrections` has added meanwhile."""
        if self.journal.refresh():
            self._update()

    def _update(self) -> None:
        actions = self.journal.actions
        self.answered = with_answers(self.scanned, actions)
        redrawn = np.flatnonzero((self.answered.rows < 0) | self.answered.moved)
        self._redrawn = np.union1d(self._redrawn, redrawn)
        if self.points is None:
            self.grains = with_learnt(self.root, self.answered, actions)
        else:
            added = ((0, len(self.answered) - len(self.points)), (0, 0))
            self.points = np.pad(self.points, added, constant_values=np.nan)
            self.learner = Learner(self.answered, self.points)
            self.grains = self.learner.grains
            # A look alone changes no table.
            if any(action.by == "review" for action in actions):
                save_learnt(self.root, self.grains, actions)
        self.version += 1

    def _work(self) -> None:
        try:
            projection = self._embed_all()
            while projection and self._wake.wait() and not self._closing.is_set():
                self._wake.clear()
                self._embed_changed(projection)
        except Exception as error:  # answers can still be given, and the page says what is amiss
            self.fault = first_line(error)
        with self.lock:
            self.progress, self.version = None, self.version + 1

    def _embed_all(self) -> Projection | None:
        grains, lesson = self.grains, FIRST_LESSON
        for progress in self.embedder.fill(grains, np.arange(len(grains))):
            self.progress = progress
            if self._closing.is_set():
                return None
            if self.progress.done >= lesson:
                lesson = 2 * self.progress.done
                self._take_embeddings(grains)
        projection = self._take_embeddings(grains)
        self.cache.keep_only(
            np.concatenate([keys_of(g, np.arange(len(g))) for g in (self.scanned, self.grains)])
        )
        with self.lock:
            self.progress, self.version = None, self.version + 1
        return projection

    def _take_embeddings(self, grains: Grains) -> Projection | None:
        if not (projection := self.embedder.projection(grains)):
            return None
        points = self.embedder.points(grains, np.arange(len(grains)), projection)
        rows = np.flatnonzero(~np.isnan(points[: len(self.scanned), 0]))
        numbers, distances = np.full(len(self.scanned), -1), np.zeros(len(self.scanned))
        for side in True, False:  # near misses would take most of the clusters
            own = rows[self.scanned.counted[rows] == side]
            found, distances[own] = clusters(points[own])
            numbers[own] = numbers.max(initial=-1) + 1 + found
        with self.lock:
            self.points, self.clusters = points, (numbers, distances)
            self._update()
        return projection

    def _embed_changed(self, projection: Projection) -> None:
        with self.lock:
            grains, rows = self.grains, self._redrawn
        list(self.embedder.fill(grains, rows))
        points = self.embedder.points(grains, rows, projection)
        with self.lock:
            assert self.points is not None
            self.points[rows] = np.where(np.isnan(points), self.points[rows], points)
            self._update()

    def rows_of(self, ids: Sequence[int]) -> np.ndarray:
        if ((rows := self.grains.rows_of(ids)) < 0).any():
            raise UserError("This count has no such grain. Load the page again.")
        return rows

    def _record(self, action: Action) -> str:
        self.journal.append(action)
        self.is_tallied = False
        boxes = self.grains.boxes
        self._update()
        if not np.array_equal(boxes, self.grains.boxes):
            self._wake.set()
        return action.key

    def _roles(self, label: str, role: ClassRole | None) -> dict[str, ClassRole]:
        return (
            {label: role} if role and label not in self.grains.policy.roles and role != role_of(label) else {}
        )

    def name(self, ids: Sequence[int], name: str, role: ClassRole | None = None, audit: bool = False) -> str:
        """Give the key of the action, as the other answers do."""
        rows, label = np.unique(self.rows_of(ids)), self.grains.class_named(name)
        audited = self.grains.labels[rows[0]] if audit and rows.tolist() == [self._drawn] else None
        key = self._record(
            Action(self.grains.answers(rows, label), roles=self._roles(label, role), audited=audited)
        )
        self._drawn = None if audited else self._drawn
        return key

    def confirm(self, ids: Sequence[int], labels: Sequence[str]) -> str:
        """With the labels that the person saw, as the learner may have changed them since."""
        rows, seen = self.rows_of(ids), np.array(labels, object)
        answers = (
            self.grains.answers(rows[seen == each], self.grains.class_named(each)) for each in set(labels)
        )
        return self._record(Action([answer for own in answers for answer in own]))

    def add(self, frame: int, box: Box, plane: int, name: str) -> tuple[str, int]:
        """Also give the grain's id. A box that lies on a known one is that one."""
        grains, label, box = self.grains, self.grains.class_named(name), self._clipped(frame, box)
        rows = np.flatnonzero(grains.frames == frame)
        overlaps = box_iou(as_boxes(box), grains.boxes[rows])[0]
        if overlaps.max(initial=0) >= SAME_BOX_IOU:
            row = rows[overlaps.argmax()]
            return self._record(Action(grains.answers([row], label, box))), int(grains.ids[row])
        sample, stored = self.stored.frames[frame]
        anchors = set(map(tuple, grains.anchors[rows].tolist()))
        anchor = box
        while anchor in anchors:  # another grain was there before it was moved
            anchor = (anchor[0] + 0.01, *anchor[1:])
        answer = Answer(*place_of(sample, stored), anchor, min(plane, len(stored.frame.planes) - 1), label)
        return self._record(Action([answer])), int(self.grains.ids[-1])

    def move(self, number: int, box: Box) -> str:
        [row] = self.rows_of([number])
        return self._record(
            Action(self.grains.answers([row], None, self._clipped(self.grains.frames[row], box)))
        )

    def _clipped(self, frame: int, box: Box) -> Box:
        clipped = crop_boxes(as_boxes(box), (0, 0, *self.stored.frames[frame][1].frame.size))[0].round(1)
        if (clipped[0, 2:] - clipped[0, :2]).min() < SMALLEST_BOX_PX:
            raise UserError("That box is too small, or lies outside the image.")
        return tuple(clipped[0].tolist())

    def undoable(self) -> list[Action]:
        """Answers to an earlier scan stay, as other answers may have been placed by them."""
        scans = {sample.digest for sample in self.stored.samples}
        return [a for a in standing(self.journal.actions) if not a.answers or a.answers[0].scan in scans]

    def undo(self, key: str) -> str:
        if all(action.key != key for action in self.undoable()):
            raise UserError("That answer has been undone already.")
        return self._record(Action(undoes=key))

    def write_tables(self) -> None:
        with self.lock:
            if self.learner:
                save_learnt(self.root, self.grains, self.journal.actions)
            self.is_tallied = True
        try:
            tally(self.root)
        except BaseException:
            self.is_tallied = False
            raise

    def draw(self) -> int | None:
        """A grain for the audit. It stays the same until it is answered, or skipping would bias the audit."""
        grains = self.grains
        rows = np.flatnonzero(grains.counted & ~grains.verified)
        if self._drawn is None or grains.verified[self._drawn]:
            self._drawn = int(secrets.choice(rows)) if len(rows) else None
        return self._drawn

    @property
    def certainty(self) -> np.ndarray:
        return (
            self.learner.certainty
            if self.learner
            else np.where(self.grains.verified, 1, self.grains.confidences)
        )

    def questions(self, count: int, skipped: Sequence[int]) -> np.ndarray:
        grains, rows = self.grains, self.rows_of(skipped)
        if self.learner:
            return self.learner.questions(count, rows)
        rows = np.setdiff1d(np.flatnonzero(grains.counted & ~grains.verified), rows)
        return rows[np.argsort(grains.confidences[rows], kind="stable")[:count]]

    def gallery(
        self, shown: Shown, order: Order, label: str | None, sample: int | None, like: int | None
    ) -> list[Group]:
        grains = self.grains
        is_out, found = (
            grains.inside & (grains.labels == NOT_POLLEN),
            grains.policy.accepts(grains.objectness),
        )
        wanted = {
            "counted": lambda: grains.counted,
            "unverified": lambda: grains.counted & ~grains.verified,
            "unnamed": lambda: grains.counted & ~grains.verified & np.isin(grains.labels, UNNAMED),
            "verified": lambda: grains.counted & grains.verified,
            "near-misses": lambda: is_out & ~found & ~grains.verified & (grains.rows >= 0),
            "taken-out": lambda: is_out & (found | grains.verified),
        }[shown]()
        wanted = (
            wanted & (label is None or grains.labels == label) & (sample is None or grains.samples == sample)
        )
        rows = np.flatnonzero(wanted)
        if like is not None and self.points is not None:
            distances = squared_distances(self.points[rows], self.points[self.rows_of([like])])[:, 0]
            return [Group(f"Most like grain {like}", rows[np.argsort(distances, kind="stable")[:MOST_ALIKE]])]
        if order == "likeness" and self.clusters:
            numbers, distances = (
                np.pad(each, (0, len(grains) - len(each)), constant_values=-1) for each in self.clusters
            )
            parts = _split(rows[np.argsort(distances[rows], kind="stable")], numbers)
            return [
                Group(f"Cluster {n + 1}" if n >= 0 else "In no cluster", own)
                for n, own in sorted(parts, key=lambda part: part[0] < 0)
            ]
        if order in ("place", "likeness"):
            frames = self.stored.frames
            return [
                Group(f"{frames[n][0].name} / {frames[n][1].frame.name}", own)
                for n, own in _split(rows, grains.frames)
            ]
        # Before there is a learner, the likeliest near misses are the most doubtful.
        doubts = self.certainty if self.learner or shown != "near-misses" else -grains.objectness
        rows = rows[np.argsort(doubts[rows], kind="stable")]
        if order == "doubt":
            return [Group("Least certain first", rows)] if len(rows) else []
        names = [*self.class_names, NOT_POLLEN]
        return [Group(names[code], own) for code, own in _split(rows, self.codes)]

    @property
    def class_names(self) -> list[str]:
        return list(dict.fromkeys([*self.grains.policy.roles, UNKNOWN]))

    @property
    def codes(self) -> np.ndarray:
        """Each row's place in `class_names`, or one past its end for NOT_POLLEN."""
        places = {name: code for code, name in enumerate([*self.class_names, NOT_POLLEN])}
        return np.fromiter(map(places.__getitem__, self.grains.labels), np.uint16, len(self.grains))


def _split(rows: np.ndarray, numbers: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """The rows of each number, in their order."""
    ordered = rows[np.argsort(numbers[rows], kind="stable")]
    values, starts = np.unique(numbers[ordered], return_index=True)
    return list(zip(values.tolist(), np.split(ordered, starts[1:]), strict=False))
