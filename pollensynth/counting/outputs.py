"""Tallying: from what was scanned and what was corrected, to the tables, pictures and report."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from pollensynth.arguments import checked
from pollensynth.charts import class_colours
from pollensynth.console import say, track
from pollensynth.counting.correction_table import read_corrections
from pollensynth.counting.corrections import Grains, Journal, scanned_grains, with_answers
from pollensynth.counting.diagrams import study_diagram
from pollensynth.counting.exchange import CocoWriter, qupath_file
from pollensynth.counting.folder import COCO_FILE, Results, has_corrected_coco, open_count, rewriting
from pollensynth.counting.frames import open_frame
from pollensynth.counting.learnt import with_learnt
from pollensynth.counting.pictures import Pictures, file_stems
from pollensynth.counting.quantities import Sampling
from pollensynth.counting.report import write_report
from pollensynth.counting.sheets import read_groups, read_sample_sheet
from pollensynth.counting.stored import INDEX, StoredCount
from pollensynth.counting.tables import Counts, Row
from pollensynth.counting.tally import FrameCount
from pollensynth.digests import text_digest
from pollensynth.errors import UnreadableImage
from pollensynth.parallel import read_ahead
from pollensynth.spreadsheets import write_table
from pollensynth.storage import AnyPath, write_atomically


@checked
def tally(
    folder: AnyPath,
    corrections: AnyPath | None = None,
    *,
    samples: AnyPath | None = None,
    groups: AnyPath | None = None,
    sampling: Sampling | None = None,
) -> Counts:
    """Write a count's tables, diagram and report again, from its grains and corrections. No image is scanned.

    Whatever is given here is kept in the folder, so it is given only once.

    Args:
        folder: What `count` wrote.
        corrections: A table with the columns `id` and `class`. The class `not-pollen` takes a grain out.
        samples, groups, sampling: As for `count`. Each replaces the one that the count had.

    Returns:
        The same as `count`.

    Example:
        >>> pandas.DataFrame(pollensynth.tally("counts/", samples="core.xlsx").rows)
    """
    root = Path(folder)
    stored = open_count(root)
    stored.sheet = read_sample_sheet(Path(samples)) if samples else stored.sheet
    stored.groups = read_groups(Path(groups)) if groups else stored.groups
    stored.sampling = sampling or stored.sampling
    with rewriting(root) as results:
        if corrections and (action := read_corrections(Path(corrections), corrected(stored, root))).answers:
            Journal(root).append(action)
        grains = corrected(stored, root)
        if samples or groups or sampling or not (root / INDEX).exists():
            marker = stored.study.marker(grains.policy, insist=bool(sampling))
            if marker and marker in stored.policy.roles:  # a doubtful marker stays one, as in `count`
                stored.policy = stored.policy.with_marker(marker)
                grains = corrected(stored, root)
            stored.save(results.draft)
        if not (root / INDEX).exists():
            results.marks.pop("report.html", None)  # that of release 0.1.0 has pictures that are nowhere else
        return write_results(results, grains)


def corrected(stored: StoredCount, root: Path | None) -> Grains:
    """The grains as they stand, with the answers and the learnt labels that `root` keeps."""
    grains = scanned_grains(stored, stored.policy)
    if root is None:
        return grains
    actions = Journal(root).actions
    return with_learnt(root, with_answers(grains, actions), actions)


def write_results(results: Results, grains: Grains) -> Counts:
    stored, counts, draft = grains.stored, Counts(grains), results.draft
    pictures, stems = Pictures(results, class_colours(grains.policy.label_roles)), file_stems(stored)
    frames = [(count, stems[sample.name, count.frame.name]) for sample in counts for count in sample.frames]
    if stored.pictures:
        list(track(read_ahead(lambda each: pictures.write(*each), frames), "Pictures", len(frames)))
    for sample, count in ((s, each) for s in counts for each in s.frames):
        stem = stems[sample.name, count.frame.name]
        write_atomically(draft / "qupath" / f"{stem}.geojson", qupath_file(sample, count, pictures.colours))
    _write_coco(results, frames, pictures, stored.coco)
    _write_tables(draft, counts)
    write_atomically(draft / "diagram.svg", diagram := study_diagram(counts))
    write_report(draft / "report.html", counts, pictures, grains, diagram)
    results.finish(
        {
            "run": str(stored.run),
            "stages": vars(stored.stages),
            "thresholds": stored.policy.thresholds.model_dump(),
            "sampling": vars(stored.sampling),
        }
    )
    if pictures.missing:
        say(
            f"The tables are complete, but some pictures are out of date or left out: "
            f"{len(pictures.missing):,} image(s), such as {min(frame.path for frame in pictures.missing)}, "
            "are not where they were counted."
        )
    if grains.unplaced:
        say(f"{grains.unplaced:,} answer(s) are about images that are not in this count. They are kept.")
    if grains.unlearnt:
        say(
            f"Your answers are kept, but the {grains.unlearnt:,} labels that were learnt from them were of "
            "the earlier scan. Open `pollensynth review` to have them again."
        )
    return counts


def _write_tables(folder: Path, counts: Counts) -> None:
    """A table that would have no rows is left out, but for grains.csv."""
    write_table(folder / "grains.csv", counts.grain_columns, ([*row.values()] for row in counts.grains))
    tables: dict[str, Iterable[Row]] = {
        "summary": counts.rows,
        "counts": counts.wide("count"),
        "percent": counts.wide("percent"),
        "concentration": counts.wide("concentration") if counts.unit else [],
        "metadata": counts.metadata,
        "daily": counts.daily,
        "hourly": counts.hourly,
        "periods": counts.periods,
        "season": counts.season_rows,
        "samples-template": counts.template,
    }
    for name, table in tables.items():
        if rows := list(table):
            write_table(folder / f"{name}.csv", list(rows[0]), ([*row.values()] for row in rows))
    if tilia := counts.tilia:
        write_table(folder / "tilia.csv", tilia[0], tilia[1:])
    if problems := counts.problems:
        write_table(folder / "problems.csv", ("sample", "file", "problem"), problems)


def _write_coco(
    results: Results, frames: list[tuple[FrameCount, str]], pictures: Pictures, wanted: bool
) -> None:
    """The set stays as it is unless it can be written whole, and the user has not corrected it."""
    shows = text_digest([count.corrections_digest for count, _ in frames])
    if wanted and not results.keep(COCO_FILE, shows) and not has_corrected_coco(results.root):
        writer = CocoWriter((results.draft / COCO_FILE).parent, list(pictures.colours))
        missing = {count.frame for count, _ in frames if not count.stored.is_at_hand()}
        for count, stem in () if missing else frames:
            try:
                with open_frame(count.frame) as reader:
                    writer.add(count, reader, stem)
            except UnreadableImage:
                missing.add(count.frame)
        if not missing:
            writer.write(results.draft / COCO_FILE)
            return
        shutil.rmtree(writer.folder, ignore_errors=True)
        pictures.missing |= missing
    results.leave("coco/")
