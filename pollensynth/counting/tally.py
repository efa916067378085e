"""A sample's grains as they stand, and their sums."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time

import numpy as np

from pollensynth.boxes import Box, as_boxes, box_centres, box_sizes
from pollensynth.counting.corrections import NOT_POLLEN, Grains
from pollensynth.counting.estimates import true_counts
from pollensynth.counting.frames import Frame
from pollensynth.counting.quantities import Exposure, Sampling, maher_interval, wilson_interval
from pollensynth.counting.sheets import SampleRow, Taxon
from pollensynth.counting.stored import StoredFrame, StoredSample
from pollensynth.counting.study import Study
from pollensynth.counting.timeline import AIR_M3_PER_HOUR, DEPOSIT_WIDTH_MM, Period, Tape
from pollensynth.counting.verdict import Verdict, judge
from pollensynth.digests import text_digest
from pollensynth.errors import Skipped, UserError
from pollensynth.inference.policy import Policy
from pollensynth.pixel_size import ImageScale
from pollensynth.taxonomy import POLLEN

SAME_SCALE = 1.15  # a scan holds for scales within this factor of its own


@dataclass(frozen=True, slots=True)
class Grain:
    box_xyxy: Box  # in the frame's pixels
    plane: int
    label: str  # its class, or UNKNOWN
    best_guess: str
    confidence: float  # in the best guess
    size_px: float
    counted: bool  # false if its centre is outside the area read, or if an earlier photo has it
    id: int
    verified: bool  # whether a person gave the label
    learnt: bool  # whether the review's learner did, from people's answers
    row: int | None  # in its sample's stored columns; None if a person drew or moved the box
    objectness: float  # the model's confidence that it is a grain at all


@dataclass(frozen=True)
class FrameCount:
    stored: StoredFrame
    grains: list[Grain]  # without near misses, and without what was taken out
    corrections_digest: str = ""  # empty while its boxes and labels are the scan's own

    @property
    def frame(self) -> Frame:
        return self.stored.frame

    @property
    def scale(self) -> ImageScale:
        return self.stored.scale

    @property
    def area_px(self) -> float:
        return self.stored.area_px

    @property
    def counted(self) -> list[Grain]:
        return [grain for grain in self.grains if grain.counted]


@dataclass(frozen=True)
class ClassCount:
    """Of a class, or of a group of classes."""

    name: str
    count: int
    percent: float | None = None  # of the pollen sum; None for markers and debris, or if the sum is 0
    percent_low: float | None = None
    percent_high: float | None = None
    concentration: float | None = None
    concentration_low: float | None = None
    concentration_high: float | None = None  # infinite with fewer than four markers
    verified: int = 0
    in_sum: bool = False
    estimate: int | None = None  # the count, corrected for the model's known mistakes
    estimate_low: int | None = None
    estimate_high: int | None = None


@dataclass
class SampleCount:
    name: str
    stored: StoredSample = field(repr=False)
    frames: list[FrameCount] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    classes: list[ClassCount] = field(default_factory=list)
    pollen_sum: int = 0
    notes: list[str] = field(default_factory=list)
    merged: list[str] = field(default_factory=list)  # what was counted once, though several files show it
    area_doubt: str | None = None  # why the measured area may hold some of the sample twice
    fault: str | None = None  # why it has no count, or no concentration
    removed: int = 0  # the model's grains that a person has taken out
    added: int = 0  # and those that a person has added
    verdict: Verdict = field(default_factory=Verdict)
    row: SampleRow | None = None  # of the sample sheet
    exposure: Exposure | None = None  # None if it has no concentration
    tape: Tape | None = None
    periods: list[Period] = field(default_factory=list, repr=False)  # a tape's hours, or a dated sample's day

    @property
    def counted(self) -> list[Grain]:
        return [grain for frame in self.frames for grain in frame.counted]

    @property
    def concentration(self) -> tuple[float, float, float] | None:
        """Of the pollen sum, with its 95% interval."""
        return self.exposure.concentration(self.pollen_sum) if self.exposure else None

    def measured(self, grain: Grain, column: str) -> np.ndarray | None:
        """Its row of `outlines` or `shapes`, unless it has no clear edge, or a person drew its box."""
        if grain.row is None or column not in self.stored.columns:
            return None
        values = self.stored.columns[column][grain.row]
        return None if np.isnan(values.flat[0]) else values

    @property
    def verified(self) -> int:
        return sum(row.verified for row in self.classes)

    @property
    def area_mm2(self) -> float | None:
        """None unless every frame has a scale in µm."""
        if not all(each.scale.um_per_px for each in self.frames):
            return None
        return sum(each.area_px * ((each.scale.um_per_px or 0) / 1000) ** 2 for each in self.frames)

    @property
    def grain_px(self) -> float:
        """The typical grain's width that the frames were read at. It is their median where they differ."""
        return round(statistics.median(each.scale.grain_px for each in self.frames), 1)

    @property
    def scale_from(self) -> str:
        return ", ".join(dict.fromkeys(each.scale.source for each in self.frames))


def sample_counts(grains: Grains) -> list[SampleCount]:
    """Not yet added up."""
    rows = np.flatnonzero(grains.labels != NOT_POLLEN)
    is_own = (grains.rows >= 0) & ~grains.moved
    columns = (
        *(grains.planes, grains.labels, grains.best_guesses, grains.confidences, box_sizes(grains.boxes)),
        *(grains.inside, grains.ids, grains.verified, grains.learnt, np.where(is_own, grains.rows, None)),  # type: ignore[call-overload]
        grains.objectness,
    )
    by_frame = defaultdict(list)
    for frame, box, *facts in zip(
        *(c[rows].tolist() for c in (grains.frames, grains.boxes, *columns)), strict=True
    ):
        by_frame[frame].append(Grain(tuple(box), *facts))
    changed = set(grains.frames[grains.verified | grains.learnt | ~is_own].tolist())
    found = (grains.rows >= 0) & grains.policy.accepts(grains.objectness)
    removed, added = (
        Counter(grains.samples[grains.inside & grains.verified & each].tolist())
        for each in (found & ~grains.counted, ~found & grains.counted)
    )
    samples, numbers = [], itertools.count()
    for place, stored in enumerate(grains.stored.samples):
        frames = [
            FrameCount(frame, by_frame[n], _digest(by_frame[n]) if n in changed else "")
            for frame, n in zip(stored.frames, numbers, strict=False)
        ]
        sample = SampleCount(stored.name, stored, frames, stored.skipped, merged=stored.merged)
        sample.area_doubt, sample.fault = stored.area_doubt, stored.fault
        sample.removed, sample.added = removed[place], added[place]
        sample.verdict = judge(grains, place, np.flatnonzero(grains.samples == place))
        samples.append(sample)
    return samples


def _digest(grains: list[Grain]) -> str:
    return text_digest([(grain.box_xyxy, grain.label, grain.verified) for grain in grains])[:16]


def add_up(
    sample: SampleCount, study: Study, taxa: Sequence[Taxon], marker: str | None, unnamed: str
) -> None:
    """`taxa` hold every class. `unnamed` is the model's label for pollen that it gives no taxon."""
    taxon_of = {label: taxon for taxon in taxa for label in taxon.classes}
    grains = sample.counted
    names = [taxon_of[grain.label].name for grain in grains]
    counts, verified = Counter(names), Counter(itertools.compress(names, (g.verified for g in grains)))
    counts[taxon_of[unnamed].name] += 0  # so that an empty sample still has a row
    sample.pollen_sum = sum(counts[taxon.name] for taxon in taxa if taxon.in_sum)
    _take_scale(sample, study.um_per_px(sample.name))
    try:
        _expose(sample, study, sum(grain.label == marker for grain in grains))
    except UserError as error:
        sample.fault = str(error)
    amount = sample.exposure.amount if sample.exposure else None
    if sample.tape:
        centres = box_centres(as_boxes([grain.box_xyxy for grain in grains]))
        sample.periods = sample.tape.split(centres, names, sample.frames[0].stored.profiles, amount)
    elif sample.row and sample.row.date:
        sample.periods = [Period(datetime.combine(sample.row.date, time()), 24, counts, amount)]
    present = [taxon for taxon in taxa if taxon.name in counts]
    present.sort(key=lambda each: (each.role != POLLEN, not each.in_sum, -counts[each.name], each.name))
    sample.classes = [_class_count(sample, each, counts[each.name], verified[each.name]) for each in present]


def _class_count(sample: SampleCount, taxon: Taxon, count: int, verified: int) -> ClassCount:
    row, total = ClassCount(taxon.name, count, verified=verified, in_sum=taxon.in_sum), sample.pollen_sum
    if taxon.role == POLLEN and total:
        outside = (100 * each for each in maher_interval(count, total))
        low, high = wilson_interval(count, total) if taxon.in_sum else outside
        row = replace(row, percent=100 * count / total, percent_low=low, percent_high=high)
    if taxon.role == POLLEN and sample.exposure:
        value, low, high = sample.exposure.concentration(count)
        row = replace(row, concentration=value, concentration_low=low, concentration_high=high)
    return row


def add_estimates(sample: SampleCount, taxa: Sequence[Taxon], policy: Policy) -> None:
    """Only where the model's mistakes on val say something of these labels."""
    grains = sample.counted
    if sample.verdict.level == "unreliable" or 2 * sum(grain.learnt for grain in grains) > len(grains):
        return
    checked = [grain for grain in grains if grain.verified or grain.learnt]
    draws = true_counts(
        policy.confusion,
        Counter(grain.label for grain in grains if not (grain.verified or grain.learnt)),
        Counter(grain.label for grain in checked),
        Counter(grain.label for grain in checked if not policy.accepts(np.array(grain.objectness))),
    )
    present = {grain.label for grain in grains}
    members = {taxon.name: present.intersection(taxon.classes) for taxon in taxa}
    for place, row in enumerate(sample.classes):
        if members[row.name] and members[row.name] <= draws.keys():
            total = np.sum([draws[name] for name in members[row.name]], axis=0)
            low, middle, high = np.quantile(total, (0.025, 0.5, 0.975), method="nearest").tolist()
            sample.classes[place] = replace(row, estimate=middle, estimate_low=low, estimate_high=high)


def _take_scale(sample: SampleCount, um_per_px: float | None) -> None:
    """The sheet's scale may have come after the scan. It then gives areas and sizes, but finds no grains."""
    if not (um_per_px and sample.frames[0].stored.digest):
        return
    scanned = sample.frames[0].scale.um_per_px or um_per_px
    if max(scanned / um_per_px, um_per_px / scanned) > SAME_SCALE:
        sample.notes.append(
            f"It was scanned at {scanned:.3g} µm a pixel, and the sheet has {um_per_px:.3g}. Areas and sizes "
            "follow the sheet. Count again with the sheet, to have the grains looked for at that scale."
        )
    sample.frames = [
        replace(each, stored=replace(each.stored, scale=replace(each.scale, um_per_px=um_per_px)))
        for each in sample.frames
    ]


def _expose(sample: SampleCount, study: Study, markers: int) -> None:
    if missing := study.missing_row(sample.name):
        raise UserError(missing)
    first = sample.frames[0]
    unscaled = study.um_per_px(sample.name) and study.sampling.needs_scale and not sample.area_mm2
    if sample.row and (sample.row.start or unscaled) and not first.stored.digest:
        raise UserError(
            "release 0.1.0 kept no sizes of images, which a scale or a start needs. Count it again."
        )
    sizes = [each.frame.size for each in sample.frames]
    tape = sample.tape = study.tape(sample.name, sizes, first.scale.um_per_px)
    if not study.method:
        return
    sampling = study.sampling_of(sample.name, tape)
    _refuse_doubtful(sample, sampling)
    sample.exposure, notes = sampling.exposure(sample.area_mm2, markers)
    sample.notes += notes
    if tape and study.method == "hirst":
        read = min((sampling.area_mm2 or sample.area_mm2 or 0) / DEPOSIT_WIDTH_MM / tape.length_mm, 1)
        if not 0.5 < (flow := sample.exposure.amount / read / tape.hours / AIR_M3_PER_HOUR) < 2:
            sample.notes.append(
                f"Its air_m3 and deposit_mm2 stand for {10 * flow:.3g} litres a minute, where a Hirst trap "
                f"draws 10. On a tape they are those of all that was scanned: {tape.hours:.3g} hours."
            )


def _refuse_doubtful(sample: SampleCount, sampling: Sampling) -> None:
    """A measured area, and markers that the model counts, shrink with the count. A user's figure does not."""
    if sample.skipped and sampling.own_figure:
        raise UserError(
            f"{len(sample.skipped):,} file(s) could not be read, though {sampling.own_figure} may cover "
            "them, so there is no concentration. Replace them, or take them out and give the rest's figure."
        )
    if sample.area_doubt and sampling.needs_scale:
        raise UserError(sample.area_doubt)
