"""Counts through time: the hours of a Hirst tape, days, and pollen seasons."""

import base64
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import pairwise

import numpy as np

from pollensynth.counting.sheets import Direction

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
MM_PER_HOUR, DEPOSIT_WIDTH_MM, AIR_M3_PER_HOUR = 2, 14, 0.6  # of a Hirst trap
LONGEST_TAPE_HOURS = 24 * 62
LEAST_COVER = 0.25  # of an hour or a day. A tape's last minutes say little about the rest.
IN_SEASON = 0.1  # of the peak
SEASON_SHARE = 0.95  # of the year's integral
LONGEST_GAP_DAYS = 30  # that is bridged by a straight line


def pack_profiles(read: np.ndarray) -> str:
    """Of a mask of the area read: how much of it lies in each column, and in each row."""
    profiles = (read.sum(axis=axis, dtype=float) for axis in (0, 1))
    levels = (np.rint(each * 255 / max(each.max(), 1)).astype(np.uint8) for each in profiles)
    return " ".join(base64.b64encode(zlib.compress(each.tobytes())).decode() for each in levels)


@dataclass(frozen=True)
class Period:
    start: datetime
    hours: float  # of it that were sampled
    counts: Counter[str]  # by taxon
    exposure: float | None  # the air, area or sediment that they came from


@dataclass(frozen=True)
class Tape:
    """A scan on which position stands for time. `start` is the time at its edge."""

    start: datetime
    mm_per_hour: float
    direction: Direction
    size: tuple[int, int]
    um_per_px: float

    @property
    def _axis(self) -> int:
        return int(self.direction in ("down", "up"))

    @property
    def length_mm(self) -> float:
        return self.size[self._axis] * self.um_per_px / 1000

    @property
    def hours(self) -> float:
        return self.length_mm / self.mm_per_hour

    def hours_at(self, centres: np.ndarray) -> np.ndarray:
        """Since the start, for each x, y."""
        along = centres[:, self._axis] / self.size[self._axis]
        return self.hours * (1 - along if self.direction in ("left", "up") else along).clip(0, 1 - 1e-9)

    def split(
        self, centres: np.ndarray, taxa: Sequence[str], profiles: str, exposure: float | None
    ) -> list[Period]:
        """Into the clock's hours. Each gets the share of the air that it has of the area read."""
        first = self.start.replace(minute=0, second=0, microsecond=0)
        late = (self.start - first) / HOUR
        edges = (np.arange(np.ceil(late + self.hours - 1e-9) + 1) - late).clip(0, self.hours)
        read = np.ones(1)
        if profiles:
            read = np.frombuffer(zlib.decompress(base64.b64decode(profiles.split()[self._axis])), np.uint8)
        before = np.append(0, np.cumsum(read[:: -1 if self.direction in ("left", "up") else 1], dtype=float))
        shares = np.diff(
            np.interp(edges, np.linspace(0, self.hours, len(before)), before / max(before[-1], 1))
        )
        counts: list[Counter[str]] = [Counter() for _ in shares]
        for hour, taxon in zip(
            np.searchsorted(edges, self.hours_at(centres), "right") - 1, taxa, strict=True
        ):
            counts[hour][taxon] += 1
        return [
            Period(first + n * HOUR, end - start, counts[n], exposure and exposure * float(shares[n]))
            for n, (start, end) in enumerate(pairwise(edges.tolist()))
        ]


def pool(periods: Iterable[Period], step: timedelta) -> list[Period]:
    """Into hours or calendar days, in order. A day on which the tape was changed has parts of two."""
    parts = defaultdict(list)
    for period in periods:
        parts[period.start.replace(hour=0) if step == DAY else period.start].append(period)
    pooled = []
    for start in sorted(parts):
        # Grains without their air would raise the others' concentration.
        usable = [each for each in parts[start] if each.exposure is not None] or parts[start]
        counts = sum((each.counts for each in usable), Counter[str]())
        exposure = sum(each.exposure or 0 for each in usable) or None
        pooled.append(Period(start, sum(each.hours for each in usable), counts, exposure))
    return pooled


def series(
    periods: Sequence[Period], step: timedelta, taxa: Sequence[str], per_exposure: bool
) -> tuple[list[datetime], np.ndarray]:
    """Concentrations, or else counts, of shape (periods, taxa). They are NaN where too little was sampled."""
    values = np.array([[period.counts[taxon] for taxon in taxa] for period in periods], float)
    for row, period in zip(values, periods, strict=True):
        row /= (period.exposure or np.nan) if per_exposure else 1
        row *= 1 if period.hours * HOUR >= LEAST_COVER * step else np.nan
    return [period.start for period in periods], values


@dataclass(frozen=True)
class Season:
    year: int  # that the record, or its part, begins in
    start: date
    peak: date
    end: date
    peak_value: float
    integral: float  # from start to end
    total: float  # of the whole year, as far as it was sampled
    days_bridged: int  # from start to end, that had no sample
    cut_short: bool = False  # sampling began or ended while the taxon was in the air, so the dates may be off


def every_day(days: Sequence[date], values: np.ndarray) -> tuple[list[date], np.ndarray]:
    """With a row of NaN for each day between that has none."""
    places = [(day - days[0]).days for day in days]
    filled = np.full((places[-1] + 1, *values.shape[1:]), np.nan)
    filled[places] = values
    return [days[0] + n * DAY for n in range(len(filled))], filled


def seasons(days: Sequence[date], values: np.ndarray) -> list[Season]:
    """Of one taxon's daily values, by the percentage method, as AeRobiology's `calculate_ps` has it.

    A record of up to a year is one season, even across New Year. A longer one has one for each calendar year.
    """
    calendar, measured = every_day(days, values)
    known, every = np.flatnonzero(~np.isnan(measured)), np.arange(len(calendar))
    if not len(known):
        return []
    filled = np.interp(every, known, measured[known], 0, 0)
    for before, after in pairwise(known.tolist()):
        filled[before + 1 : after] *= after - before - 1 <= LONGEST_GAP_DAYS
    years = np.array([(day if len(calendar) > 366 else calendar[0]).year for day in calendar])
    found = []
    for year in np.unique(years).tolist():
        own = filled * (years == year)
        if total := float(own.sum()):
            tail = total * (1 - SEASON_SHARE) / 2 * (1 - 1e-9)
            start = int(np.argmax(own.cumsum() >= tail))
            end = len(own) - 1 - int(np.argmax(own[::-1].cumsum() >= tail))
            dates = calendar[start], calendar[int(own.argmax())], calendar[end]
            integral, bridged = own[start : end + 1].sum(), np.isnan(measured[start : end + 1]).sum()
            ends = own[known[years[known] == year][[0, -1]]] if year in years[known] else own
            is_cut = bool(ends.max() > IN_SEASON * own.max())
            found.append(Season(year, *dates, float(own.max()), float(integral), total, int(bridged), is_cut))
    return found
