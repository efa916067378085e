"""Whether a sample's count can be trusted, why not, and what to do next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pollensynth.boxes import box_sizes
from pollensynth.counting.corrections import NOT_POLLEN, Grains
from pollensynth.inference.policy import UNFAMILIAR
from pollensynth.taxonomy import MARKER, POLLEN, UNKNOWN

Level = Literal["ok", "check", "unreliable"]
LEVELS: tuple[Level, ...] = "ok", "check", "unreliable"

# Each pair is the share of a sample's grains from which it is `check`, and `unreliable`.
UNKNOWN_SHARES, BARELY_FOUND_SHARES, UNBOXED_SHARES = (0.15, 0.5), (0.15, 0.4), (0.15, 0.6)
FEWEST_DOUBTS = 2  # one doubtful object says nothing of a slide
WORKING_SIZES = 0.45, 2.2  # of the median grain, against the size that it was read at
REVIEW = "`pollensynth review`"


class Reason(NamedTuple):
    level: Level
    text: str  # what is wrong, and then the next step


@dataclass(frozen=True)
class Verdict:
    reasons: Sequence[Reason] = ()

    @property
    def level(self) -> Level:
        return max((each.level for each in self.reasons), key=LEVELS.index, default="ok")

    @property
    def text(self) -> str:
        """The gravest reason comes first."""
        return " ".join(each.text for each in sorted(self.reasons, key=lambda r: -LEVELS.index(r.level)))


def judge(grains: Grains, sample: int, rows: np.ndarray) -> Verdict:
    """`rows` are the sample's among `grains`. What the review has settled is not doubted."""
    stored = grains.stored.samples[sample]
    if not stored.frames:
        return Verdict([Reason("unreliable", "It could not be counted. See problems.csv.")])
    rows = rows[grains.inside[rows]]
    is_open = ~(grains.verified[rows] | grains.learnt[rows]) & (grains.rows[rows] >= 0)
    is_counted = grains.labels[rows] != NOT_POLLEN
    counted, doubted = rows[is_counted], rows[is_counted & is_open]
    reasons = [
        *_of_finding(grains, len(counted), doubted, rows[~is_counted & is_open]),
        *_of_scale(grains, counted),
        *_of_naming(grains, counted, doubted, stored.columns.get("unfamiliarity")),
    ]
    if grains.stored.study.method == "lycopodium" and MARKER not in grains.policy.roles.values():
        text = (
            "The model cannot tell marker spores from pollen, so the pollen sum includes them. "
            f"Name them as a marker with {REVIEW}."
        )
        reasons.append(Reason("check", text))
    if stored.skipped:
        text = f"{len(stored.skipped):,} file(s) could not be read. See problems.csv, and replace them."
        reasons.append(Reason("check", text))
    return Verdict(reasons)


def _graded(doubts: int, total: int, shares: tuple[float, float], text: str) -> Iterator[Reason]:
    if doubts >= FEWEST_DOUBTS and (passed := sum(doubts > share * total for share in shares)):
        yield Reason(LEVELS[passed], text)


def _of_finding(grains: Grains, total: int, doubted: np.ndarray, missed: np.ndarray) -> Iterator[Reason]:
    """On a slide that the model understands, no more scores lie near its threshold than in its own val."""
    barely, unboxed = grains.policy.doubts(grains.objectness[np.concatenate([doubted, missed])])
    usual_barely, usual_unboxed = (round(share * total) for share in grains.policy.thresholds.usual_doubts)
    yield from _graded(
        *(barely - usual_barely, total, BARELY_FOUND_SHARES),
        f"{barely:,} of its {total:,} grains barely pass as pollen, and may be debris. "
        f"Check the least certain ones with {REVIEW}.",
    )
    yield from _graded(
        *(unboxed - usual_unboxed, total, UNBOXED_SHARES),
        f"{unboxed:,} more objects look like grains, and were not counted. "
        f"Check the near misses with {REVIEW}.",
    )
    if not total:
        yield Reason(
            "check", "No grain was found. If the slide is not blank, count it again with --grain-px."
        )


def _of_scale(grains: Grains, counted: np.ndarray) -> Iterator[Reason]:
    if len(counted):
        sizes, read_at = box_sizes(grains.boxes[counted]), grains.read_at_px[counted]
        if not WORKING_SIZES[0] < np.median(sizes / read_at) < WORKING_SIZES[1]:
            yield Reason(
                "check",
                f"It was read for grains of {np.median(read_at):.0f} px, and its finds have "
                f"{np.median(sizes):.0f} px. Measure a typical grain, and count again with --grain-px.",
            )


def _of_naming(
    grains: Grains, counted: np.ndarray, doubted: np.ndarray, unfamiliarity: np.ndarray | None
) -> Iterator[Reason]:
    pollen = int((~np.isin(grains.labels[counted], grains.policy.not_pollen)).sum())
    unknown = int((grains.labels[doubted] == UNKNOWN).sum())
    text = (
        f"{unknown:,} of its {pollen:,} grains are like none of the model's taxa, so their names are "
        f"withheld. Name them with {REVIEW}, and train on that count."
    )
    if 2 * unknown > pollen and unknown < FEWEST_DOUBTS:
        yield Reason("check", text)
    yield from _graded(unknown, pollen, UNKNOWN_SHARES, text)
    named = doubted[~np.isin(grains.labels[doubted], [UNKNOWN, POLLEN])]
    if (
        unfamiliarity is not None
        and 2 * len(named) > pollen
        and np.median(unfamiliarity[grains.rows[named]]) > UNFAMILIAR
    ):
        yield Reason(
            "check",
            "The slide looks unlike the real photos that the model has learnt from, and names seldom carry "
            f"from one lab to another. Check each taxon with {REVIEW}.",
        )
