"""A count's result, and its tables: long ones, and wide ones with a column for each taxon."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Literal

import numpy as np

from pollensynth.boxes import as_boxes, box_centres
from pollensynth.charts import ranked_colours
from pollensynth.counting.corrections import Grains
from pollensynth.counting.quantities import UNITS, Exposure
from pollensynth.counting.sheets import SHEET_COLUMNS, SampleRow, Taxon
from pollensynth.counting.tally import ClassCount, SampleCount, add_estimates, add_up, sample_counts
from pollensynth.counting.timeline import DAY, HOUR, Period, Season, pool, seasons, series
from pollensynth.counting.verdict import LEVELS
from pollensynth.settings import suggest
from pollensynth.taxonomy import DEBRIS, POLLEN, UNKNOWN, ClassRole

Row = dict[str, object]
Quantity = Literal["count", "percent", "concentration"]

GRAIN_COLUMNS = (
    *("id", "sample", "image", "plane", "x", "y", "width_px", "height_px", "size_px", "size_um"),
    *("class", "best_guess", "confidence", "verified"),
    *("area_px", "long_axis_px", "short_axis_px", "area_um2", "long_axis_um", "short_axis_um"),
)
ALL_POLLEN = "all pollen"


class Counts(list[SampleCount]):
    """What `count` gives: a list of the samples, which also has their tables as lists of dicts.

    Example:
        >>> pandas.DataFrame(counts.rows), pandas.DataFrame(counts.wide("percent"))
    """

    def __init__(self, grains: Grains) -> None:
        super().__init__(sample_counts(grains))
        stored, self.audit = grains.stored, grains.audit
        self.study = stored.study
        self.unit, self.groups = UNITS.get(self.study.method or ""), stored.groups
        marker = self.study.marker(grains.policy, insist=False)
        policy = grains.policy.with_marker(marker) if marker else grains.policy
        self.roles: dict[str, ClassRole] = {**policy.label_roles, UNKNOWN: POLLEN}
        self._every_taxon = stored.groups.taxa(self.roles)
        of_pollen = [name for name in stored.policy.roles if self.roles[name] == POLLEN]
        unnamed = POLLEN if of_pollen == [POLLEN] else UNKNOWN
        for sample in self:
            sample.row = self.study.rows.get(sample.name)
            if sample.frames:
                add_up(sample, self.study, self._every_taxon, marker, unnamed)
                if policy.confusion and not (stored.own_confidence or policy.out_of_season):
                    add_estimates(sample, self._every_taxon, policy)
        self._note_gaps()

    def _note_gaps(self) -> None:
        placed = [sample for sample in self if sample.frames and sample.row and not sample.fault]
        if "depth_cm" in self.study.filled:
            lacking, column = [s for s in placed if s.row and s.row.depth_cm is None], "depth_cm"
        else:
            lacking, column = [s for s in placed if not s.periods], "date"
        for sample in lacking if len(lacking) < len(placed) else ():
            sample.notes.append(f"Its {column} is empty, so it is not in the diagram.")

    @cached_property
    def taxa(self) -> list[Taxon]:
        """Those that some sample has: the pollen sum's, other pollen, markers, then debris.

        Within each they follow the groups' table, or else go from the commonest down.
        """
        totals = Counter[str]()
        for sample in self:
            totals.update({row.name: row.count for row in sample.classes})
        return sorted(
            (taxon for taxon in self._every_taxon if taxon.name in totals),
            key=lambda each: (
                *(each.role == DEBRIS, each.role != POLLEN, not each.in_sum, self.groups.rank(each)),
                *(each.name == UNKNOWN, -totals[each.name], each.name),
            ),
        )

    @property
    def pollen(self) -> list[str]:
        return [taxon.name for taxon in self.taxa if taxon.role == POLLEN]

    @cached_property
    def colours(self) -> dict[str, str]:
        """Of the commonest taxa, in the diagram and the report."""
        names, counts = self.matrix("count")
        return ranked_colours(
            names[column] for column in np.argsort(-np.nansum(counts, axis=0), kind="stable")
        )

    @cached_property
    def in_order(self) -> list[SampleCount]:
        """By depth, or else by date, or else by name."""

        def place(sample: SampleCount) -> tuple[float, date]:
            row = sample.row or SampleRow("")
            day = row.start.date() if row.start else row.date
            return math.inf if row.depth_cm is None else row.depth_cm, day or date.max

        return sorted(self, key=place)

    @property
    def problems(self) -> list[tuple[str, str, str]]:
        """problems.csv: the sample, the file and what is wrong."""
        problems = [(s.name, each.origin, each.reason) for s in self for each in s.skipped]
        problems += [(s.name, "", text) for s in self for text in (s.fault, *s.notes) if text]
        return problems + self.strays

    @property
    def doubted(self) -> list[SampleCount]:
        """Those whose verdict is not `ok`, the gravest first."""
        doubted = (sample for sample in self.in_order if sample.verdict.level != "ok")
        return sorted(doubted, key=lambda sample: sample.verdict.level != "unreliable")

    @property
    def verdicts(self) -> str:
        """As in "58 ok, 2 check"."""
        levels = Counter(sample.verdict.level for sample in self)
        return ", ".join(f"{levels[level]:,} {level}" for level in LEVELS if levels[level])

    @property
    def strays(self) -> list[tuple[str, str, str]]:
        """What the sheet or the groups name, and the count does not have."""
        study, strays = self.study, []
        if study.sheet:
            rowless = [sample.name for sample in self if not sample.row]
            for name in (row.sample for row in study.stray_rows):
                hint = f" {suggest(name, rowless)}" if 0 < len(rowless) <= 20 else ""
                strays.append((name, study.sheet.file, f"The row {name} is of no sample.{hint}"))
        return strays + [
            ("", self.groups.file, f"The class {name} is not one of this count's.")
            for name in self.groups.strangers(self.roles)
        ]

    @property
    def rows(self) -> list[Row]:
        """summary.csv: a dict for each class of each sample."""
        return [
            self._with_sheet(sample, self._summary(sample, row)) for sample in self for row in sample.classes
        ]

    def _summary(self, sample: SampleCount, row: ClassCount) -> Row:
        def figures(*names: str) -> Row:
            return {name: _rounded(getattr(row, name)) for name in names}

        return {
            "sample": sample.name,
            "class": row.name,
            "count": row.count,
            **figures("percent", "percent_low", "percent_high", "concentration"),
            "unit": self.unit if row.concentration is not None else None,
            "pollen_sum": sample.pollen_sum,
            "area_mm2": self._area_mm2(sample),
            "images": len(sample.frames),
            "images_skipped": len(sample.skipped),
            "scale_from": sample.scale_from,
            "grain_px": sample.grain_px,
            "verified": row.verified,
            **figures("concentration_low", "concentration_high"),
            "in_sum": row.in_sum,
            **{name: getattr(row, name) for name in ("estimate", "estimate_low", "estimate_high")},
            **_verdict(sample),
        }

    def _area_mm2(self, sample: SampleCount) -> float | None:
        given = (sample.row and sample.row.area_mm2) or self.study.sampling.area_mm2
        return _rounded(given or sample.area_mm2) if sample.frames else None

    def _with_sheet(
        self, sample: SampleCount, facts: Row, columns: Iterable[str] = ("date", "depth_cm")
    ) -> Row:
        """With those of `columns` that the sheet has, and the user's own. A name that is taken gets a `_`."""
        if not (sheet := self.study.sheet):
            return facts
        row = sample.row or SampleRow(sample.name)
        facts |= {n: _cell(getattr(row, n)) for n in columns if n in self.study.filled and n not in facts}
        for heading in sheet.rows[0].carried:
            facts[_free(heading, facts)] = row.carried.get(heading) or None
        return facts

    @property
    def metadata(self) -> list[Row]:
        """metadata.csv: a dict for each sample, in the wide tables' order."""
        rows = []
        for sample in self.in_order:
            facts: Row = {"sample": sample.name, "pollen_sum": sample.pollen_sum if sample.frames else None}
            facts["area_mm2"] = self._area_mm2(sample)
            if self.unit:
                names = "concentration", "concentration_low", "concentration_high"
                facts |= dict(zip(names, map(_rounded, sample.concentration or [None] * 3), strict=True))
                facts["unit"] = self.unit
            if self.study.method == "lycopodium":
                facts["markers_counted"] = _cell(sample.exposure and sample.exposure.markers)
            rows.append(self._with_sheet(sample, facts | _verdict(sample), SHEET_COLUMNS))
        return rows

    @property
    def template(self) -> list[Row]:
        """samples-template.csv: a sample sheet to fill in, with what the last one had."""
        rows = []
        for sample in self:
            values = asdict(sample.row or SampleRow("")) | {"sample": sample.name}
            rows.append(self._with_sheet(sample, {name: _cell(values[name]) for name in SHEET_COLUMNS}))
        return rows

    def matrix(self, quantity: Quantity) -> tuple[list[str], np.ndarray]:
        """The taxa, and a row for each sample `in_order`. It is NaN for a sample that has no such figures."""
        names = [taxon.name for taxon in self.taxa] if quantity == "count" else self.pollen
        values = np.full((len(self), len(names)), np.nan)
        for row, sample in zip(values, self.in_order, strict=True):
            own = {each.name: getattr(each, quantity) for each in sample.classes}
            if any(value is not None for value in own.values()):
                row[:] = [own.get(name, 0) for name in names]
        return names, values

    def wide(self, quantity: Quantity = "count") -> list[Row]:
        """counts.csv, percent.csv or concentration.csv: a dict for each sample, with a key for each taxon."""
        samples = [sample.name for sample in self.in_order]
        return _wide("sample", samples, *self.matrix(quantity), whole=quantity == "count")

    @cached_property
    def days(self) -> list[Period]:
        return pool((period for sample in self for period in sample.periods), DAY)

    @cached_property
    def hours(self) -> list[Period]:
        return pool((period for sample in self if sample.tape for period in sample.periods), HOUR)

    @property
    def daily_unit(self) -> str:
        """With no concentrations, days have plain counts."""
        return self.unit if self.unit and any(day.exposure for day in self.days) else "grains"

    def through_time(self, step: timedelta) -> tuple[list[datetime], np.ndarray]:
        """With a column for each of `pollen`."""
        return series(
            self.days if step == DAY else self.hours, step, self.pollen, self.daily_unit != "grains"
        )

    @property
    def daily(self) -> list[Row]:
        """daily.csv: a dict for each day that was sampled."""
        starts, values = self.through_time(DAY)
        return _wide("date", [_cell(each.date()) for each in starts], self.pollen, values)

    @property
    def hourly(self) -> list[Row]:
        """hourly.csv: a dict for each hour of the tapes."""
        starts, values = self.through_time(HOUR)
        return _wide("time", list(map(_cell, starts)), self.pollen, values)

    @property
    def periods(self) -> Iterator[Row]:
        """periods.csv: a dict for each taxon of each day and hour of the tapes."""
        pollen = self.pollen
        in_sum = [taxon.name for taxon in self.taxa if taxon.in_sum]
        for kind, periods in (("day", self.days), ("hour", self.hours)) if self.hours else ():
            for period in periods:
                counts = {name: period.counts[name] for name in pollen if name in period.counts}
                for name, count in [(ALL_POLLEN, sum(period.counts[n] for n in in_sum)), *counts.items()]:
                    figures = (
                        Exposure(period.exposure).concentration(count) if period.exposure else [None] * 3
                    )
                    yield {
                        **{"period": kind, "start": _cell(period.start), "hours": _rounded(period.hours)},
                        **{"class": name, "count": count},
                        **{
                            f"concentration{part}": _rounded(value)
                            for part, value in zip(("", "_low", "_high"), figures, strict=True)
                        },
                    }

    @cached_property
    def seasons(self) -> list[tuple[str, Season]]:
        if not self.days:
            return []
        starts, values = self.through_time(DAY)
        in_sum = values[:, [taxon.in_sum for taxon in self.taxa if taxon.role == POLLEN]].sum(axis=1)
        curves = [(ALL_POLLEN, in_sum), *zip(self.pollen, values.T, strict=True)]
        return [(name, each) for name, curve in curves for each in seasons([s.date() for s in starts], curve)]

    @property
    def season_rows(self) -> list[Row]:
        """season.csv: a dict for each taxon of each year."""
        return [
            {
                "class": name,
                **{key: _cell(value, 6) for key, value in asdict(season).items()},
                "unit": self.daily_unit,
            }
            for name, season in self.seasons
        ]

    @property
    def tilia(self) -> list[list[object]]:
        """tilia.csv: the grid of Tilia's Data tab, in which the samples start at column H."""
        rows = [n for n, s in enumerate(self.in_order) if s.frames and s.row and s.row.depth_cm is not None]
        samples, counts = [self.in_order[n] for n in rows], self.matrix("count")[1][rows].astype(int)
        grid: list[list[object]] = [
            ["pollen", *[""] * 6, *(_cell(sample.row and sample.row.depth_cm) for sample in samples)],
            ["Code", "Name", "Element", "Units", "Context", "Taphonomy", "Group", *(s.name for s in samples)],
        ]
        for number, taxon in enumerate(self.taxa):
            element, group = ("pollen", "A" if taxon.in_sum else "B") if taxon.role == POLLEN else ("", "X")
            grid.append(
                [f"T{number + 1}", taxon.name, element, "NISP", "", "", group, *counts[:, number].tolist()]
            )
        return grid if rows else []

    @property
    def grain_columns(self) -> tuple[str, ...]:
        return (*GRAIN_COLUMNS, "time") if self.hours else GRAIN_COLUMNS

    @property
    def grains(self) -> list[Row]:
        """grains.csv: a dict for each counted grain."""
        rows: list[Row] = []
        columns = self.grain_columns
        for sample, count in ((s, each) for s in self for each in s.frames):
            um, counted = count.scale.um_per_px, count.counted
            centres = box_centres(as_boxes([grain.box_xyxy for grain in counted]))
            times: list[object] = [None] * len(counted)
            if tape := sample.tape:
                times = [_cell(tape.start + each * HOUR) for each in tape.hours_at(centres).tolist()]
            for grain, centre, time in zip(counted, centres.tolist(), times, strict=True):
                x0, y0, x1, y1 = grain.box_xyxy
                shape = [] if (found := sample.measured(grain, "shapes")) is None else found.tolist()
                microns = (
                    [round(px * by, 2) for px, by in zip(shape, (um**2, um, um), strict=False)] if um else []
                )
                row = (
                    *(grain.id, sample.name, count.frame.name, grain.plane + 1),
                    *(round(each, 1) for each in (*centre, x1 - x0, y1 - y0, grain.size_px)),
                    um and round(grain.size_px * um, 1),
                    *(grain.label, grain.best_guess, round(grain.confidence, 3), grain.verified),
                    *([round(each, 1) for each in shape] or [None] * 3),
                    *(microns or [None] * 3),
                    time,
                )
                rows.append(dict(zip(columns, row, strict=False)))
        return rows


def _verdict(sample: SampleCount) -> Row:
    return {"verdict": sample.verdict.level, "reasons": sample.verdict.text or None}


def _wide(
    key: str, labels: Iterable[object], taxa: list[str], values: np.ndarray, whole: bool = False
) -> list[Row]:
    headings = [_free(name, {key, *taxa}) if name == key else name for name in taxa]
    return [
        {key: label}
        | {name: _cell(value, None if whole else 6) for name, value in zip(headings, row, strict=True)}
        for label, row in zip(labels, values.tolist(), strict=True)
    ]


def _free(heading: str, taken: Iterable[str]) -> str:
    return _free(f"{heading}_", taken) if heading in taken else heading


def _cell(value: object, digits: int | None = None) -> object:
    """Times as ISO has them, whole numbers without a point, and nothing for what is no number."""
    if isinstance(value, datetime):
        return value.isoformat(" ", "minutes")
    if isinstance(value, date):
        return value.isoformat()
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return None
    number = float(f"{value:.{digits}g}") if digits else value
    return int(number) if number.is_integer() else number


def _rounded(value: float | None) -> float | None:
    return None if value is None or math.isinf(value) else float(f"{value:.6g}")
