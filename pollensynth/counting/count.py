"""Counting pollen on photos, z-stacks and whole slides."""

import math
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from pollensynth.arguments import GrainPx, UmPerPx, checked
from pollensynth.cache import mark_used
from pollensynth.cluster import on_cluster
from pollensynth.console import say, track
from pollensynth.counting.corrections import Journal
from pollensynth.counting.earlier import Earlier, inputs_digest
from pollensynth.counting.folder import COCO_FILE, has_corrected_coco, refuse_reviewed, replacing, rewriting
from pollensynth.counting.frames import Frame
from pollensynth.counting.outputs import corrected, write_results
from pollensynth.counting.overlaps import share_out
from pollensynth.counting.pictures import overview_file
from pollensynth.counting.quantities import Sampling
from pollensynth.counting.repeats import merge_repeats
from pollensynth.counting.samples import PLANE_PATTERN, Sample, find_samples
from pollensynth.counting.scales import Scales
from pollensynth.counting.scan import Scan, Scanner
from pollensynth.counting.sheets import Groups, read_groups, read_sample_sheet
from pollensynth.counting.stored import (
    Columns,
    StoredCount,
    StoredFrame,
    StoredSample,
    concatenate,
    frame_digest,
)
from pollensynth.counting.study import Study
from pollensynth.counting.tables import Counts
from pollensynth.counting.timeline import pack_profiles
from pollensynth.digests import code_digest, text_digest
from pollensynth.errors import Skipped, UnreadableImage, UserError
from pollensynth.images import encode_jpeg
from pollensynth.inference.model import Model, load
from pollensynth.inference.progressive import Stages
from pollensynth.inference.run import ANY_POLLEN
from pollensynth.pixel_size import ImageScale
from pollensynth.staging import refuse_nesting
from pollensynth.storage import AnyPath, cache_dir, write_atomically

FEW_GRAINS = 3


@checked
def count(
    run: Model | AnyPath,
    inputs: str | Path | Annotated[Iterable[str | Path], AfterValidator(list)],
    out: str | Path | None = None,
    um_per_px: UmPerPx | None = None,
    grain_px: GrainPx | None = None,
    *,
    samples: AnyPath | None = None,
    groups: AnyPath | None = None,
    sampling: Sampling | None = None,
    stages: Stages | None = None,
    stack: str = PLANE_PATTERN,
    merge: bool = True,
    confidence: Annotated[float, Field(gt=0, le=1)] | None = None,
    skip_blank: bool = True,
    outlines: bool = True,
    pictures: bool = True,
    coco: bool = False,
    device: str | None = None,
    compiled: bool = False,
    cluster: str | None = None,
) -> Counts:
    """Count each slide and each folder of photos.

    With `out`, the same call after a kill goes on from the last finished block. A sample that `out` already
    has is not scanned again, unless its files, the model or the settings have changed.

    Args:
        run: A model, or what `load` takes.
        inputs: Photos, folders, z-stacks or slides.
        out: The folder for the tables, pictures and report. Without one, nothing is written.
        um_per_px: The images' scale, in µm per pixel. By default, what the files state.
        grain_px: Or the width of a typical grain in them, in pixels. With neither, it is estimated.
        samples: A sample sheet, CSV or .xlsx, with each sample's date or depth, scale, air and markers.
        groups: A table with `class`, `group` and `in_sum`, which merges taxa and sets the pollen sum.
        sampling: How the samples were taken, where the sheet does not say. It adds concentrations.
        stages, device, compiled: As for `load`.
        stack: A regular expression for the part of a file's name that numbers a plane.
        merge: Whether copies, planes that `stack` does not name, and overlaps count only once.
        confidence: The least objectness of a grain. By default, the model's own threshold.
        skip_blank: Whether to leave out tiles with no sharp detail.
        outlines: Whether to find each grain's outline, area and axes.
        pictures, coco: Whether `out` gets crops and annotated images, and a COCO set.
        cluster: The address of a Dask scheduler to share the work out.

    Returns:
        A list of the samples, whose `rows`, `grains` and `wide` are tables. A sample that cannot be counted
        has a `fault`. If none can be, that is an error.

    Example:
        >>> pandas.DataFrame(pollensynth.count(model, "survey/").rows)
    """
    folder, sampling = Path(out) if out else None, sampling or Sampling()
    if not (paths := [Path(inputs)] if isinstance(inputs, str | Path) else [Path(each) for each in inputs]):
        raise UserError("`inputs` is empty. Name some photos, folders or slides.")
    if folder:
        refuse_nesting(paths, folder)
        refuse_reviewed(folder)
        Journal(folder)  # a damaged one shows before the work
        if has_corrected_coco(folder):
            raise UserError(
                f"{folder / COCO_FILE} has been corrected. Give --out another folder, or move coco/ away."
            )
    elif coco:
        raise UserError("A COCO set needs a folder. Give --out.")
    sheet = read_sample_sheet(Path(samples)) if samples else None
    grouping = read_groups(Path(groups)) if groups else Groups()
    found = find_samples(paths, stack)
    study = Study(sampling, sheet, found)
    study.refuse_shared_figure()
    if sampling.needs_scale and not (sheet or um_per_px):
        _refuse_unscaled(found)
    model = load(run, stages, device, compiled)
    model = replace(model, policy=model.policy.with_confidence(confidence)) if confidence else model
    # The scan is the same whichever class is the marker, unless `taxa` would have left that one out.
    marker = study.marker(model.policy)
    settings = code_digest(), model.digest(), marker in model.policy.out_of_season, skip_blank, outlines
    model = replace(model, policy=model.policy.with_marker(marker)) if marker else model
    grouping.taxa(model.policy.label_roles)  # a group that makes no sense shows before the work
    microns = {sample.name: study.um_per_px(sample.name) or um_per_px for sample in found}
    inputs_of = {s.name: inputs_digest(s, *settings, microns[s.name], grain_px, stack, merge) for s in found}
    earlier = Earlier(folder, found, inputs_of)
    fresh = [sample for sample in found if sample.name not in earlier.kept]
    _announce(study, found, earlier)
    if merge:
        fresh = [merge_repeats(sample, check_stacks=stack == PLANE_PATTERN) for sample in fresh]
    scales = Scales(model, fresh, microns, grain_px, earlier.estimates())
    with _workspace(folder) as (root, progress):
        scanner = Scanner(model, progress / text_digest(settings), skip_blank, outlines)
        if cluster:
            with on_cluster(cluster, [*paths, Path(model)], folder or progress):
                scanner.scan_on_cluster(_factors(fresh, scales))
        new = {s.name: _scan_sample(s, scales, scanner, merge, inputs_of[s.name]) for s in fresh}
        scanned = [earlier.kept.get(sample.name) or new[sample.name] for sample in found]
        if not any(sample.frames for sample in scanned):
            unread = (UnreadableImage(each.origin, each.reason) for s in scanned for each in s.skipped)
            raise UserError("\n".join(dict.fromkeys(map(str, (*(s.fault for s in scanned), *unread)))))
        origin = model.origin
        name = Path(ANY_POLLEN.name) if origin.run == ANY_POLLEN else origin.run.resolve()
        stored = StoredCount(
            scanned, model.policy, name, origin.stages, sampling, pictures, coco, bool(confidence)
        )
        stored.sheet, stored.groups = sheet, grouping
        stored.number_grains()
        if not (root and folder):
            counts = Counts(corrected(stored, None))
            for problem in counts.problems:  # no problems.csv tells of them
                say(f"Warning: {': '.join(filter(None, problem))}")
            return counts
        with rewriting(root) as results:
            stored.folder = folder.resolve()
            stored.save(results.draft)
            results.adopt(folder, earlier.pictures(stored))
            for slide in (each for s in new.values() for each in s.frames if each.frame.is_slide):
                overview = scanner.overview(slide.frame, slide.scale.factor)
                write_atomically(results.draft / overview_file(slide), encode_jpeg(overview))
            return write_results(results, corrected(stored, folder))


def _announce(study: Study, samples: list[Sample], earlier: Earlier) -> None:
    """What is worth knowing before a long scan."""
    if rowless := [sample.name for sample in samples if study.missing_row(sample.name)]:
        say(f"The sheet has no row for {len(rowless):,} sample(s), such as {rowless[0]}. Each is counted.")
    if (sheet := earlier.stored and earlier.stored.sheet) and not study.sheet:
        say(f"The last count had the sheet {sheet.file}, and this one has none. `tally` takes it too.")
    named = {sample.name for sample in samples}
    if left := [
        each.name for each in (earlier.stored.samples if earlier.stored else ()) if each.name not in named
    ]:
        say(
            f"The last count had {len(left):,} sample(s) that are not named now, such as {left[0]}, and "
            "they will leave it. To keep them, stop with Ctrl-C, and name them too or give another --out."
        )
    if kept := len(earlier.kept):
        say(f"{kept:,} sample(s) are unchanged, which leaves {len(samples) - kept:,} to scan.")


@contextmanager
def _workspace(out: Path | None) -> Iterator[tuple[Path | None, Path]]:
    """The folder that becomes `out`, and one in the cache for finished blocks, which outlives a kill."""
    cache = cache_dir() / "counting"
    if out is None:
        cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=cache) as progress:
            yield None, Path(progress)
        return
    mark_used(blocks := cache / text_digest(out.resolve()))
    with replacing(out) as root:
        yield root, blocks
    shutil.rmtree(blocks, ignore_errors=True)


def _factors(samples: list[Sample], scales: Scales) -> dict[Frame, float]:
    """Of the frames that have one."""
    factors = {}
    for frame in (frame for sample in samples for frame in sample.frames):
        with suppress(UserError):
            factors[frame] = scales.usual(frame).factor
    return factors


def _refuse_unscaled(samples: list[Sample]) -> None:
    for frame in (frame for sample in samples for frame in sample.frames):
        if not frame.um_per_px:
            raise UserError(
                f"{frame.path} states no scale, and a concentration needs the area that was read. "
                "Give --um-per-px, or each sample's um_per_px or area_mm2 with --samples."
            )


def _scan_sample(sample: Sample, scales: Scales, scanner: Scanner, merge: bool, inputs: str) -> StoredSample:
    result = StoredSample(
        sample.name, skipped=list(sample.skipped), merged=list(sample.merged), inputs=inputs
    )
    scaled: dict[Frame, ImageScale] = {}
    for frame in sample.frames:
        try:
            scaled[frame] = scales.usual(frame)
        except UnreadableImage as error:
            result.skipped.append(Skipped(str(error.path), error.reason))
        except UserError as error:  # a count of the other frames alone would mislead
            result.fault = str(error)
            return result

    def attempt(frame: Frame) -> tuple[Scan, ImageScale] | UnreadableImage:
        try:
            scan = scanner.scan(frame, scaled[frame].factor)
            own = scales.own(frame, scan, scaled[frame])
            scan = scan if own.factor == scaled[frame].factor else scanner.scan(frame, own.factor)
        except UnreadableImage as error:
            return error
        return replace(scan, glance=np.zeros(0)), own  # a sample may have thousands

    frames, scans = list(scaled), {}
    attempts = scanner.each(attempt, {frame: scale.factor for frame, scale in scaled.items()})
    for outcome, frame in zip(
        track(attempts, sample.name, len(frames)) if len(frames) > 1 else attempts, frames, strict=True
    ):
        if isinstance(outcome, UnreadableImage):
            result.skipped.append(Skipped(str(outcome.path), outcome.reason))
        else:
            scans[frame], scaled[frame] = outcome
    factors = {frame: scale.factor for frame, scale in scaled.items()}
    result.merged += [_stack_note(frame) for frame in scans if len(frame.planes) > 1]
    if merge and len(scans) > 1 and not any(frame.is_slide for frame in scans):
        scans = _without_overlaps(scans, factors, sample, result)
    parts: list[Columns] = []
    for frame, scan in scans.items():
        area_px = float(scan.read.mean()) * math.prod(frame.size)
        profiles = pack_profiles(scan.read) if len(scans) == 1 else ""
        result.frames.append(StoredFrame(frame, scaled[frame], area_px, frame_digest(frame), profiles))
        own = scan.stored(frame.size)
        parts.append(own | {"frames": np.full(len(own["boxes"]), len(parts))})
    result.columns = concatenate(parts)
    if not result.frames:
        result.fault = str(UnreadableImage(result.skipped[0].origin, result.skipped[0].reason))
    return result


def _stack_note(frame: Frame) -> str:
    files = list(dict.fromkeys(path.name for path, _ in frame.planes))
    return f"{len(frame.planes):,} planes are one field: {', '.join(files) if files[1:] else frame.name}."


def _without_overlaps(
    scans: dict[Frame, Scan], factors: dict[Frame, float], sample: Sample, result: StoredSample
) -> dict[Frame, Scan]:
    """Each scan with only the grains and the area that no earlier one has. `result` is told of them."""
    frames = list(scans)
    shares = share_out([scan.sighting(frame, factors[frame]) for frame, scan in scans.items()])
    result.merged += [
        f"{frames[each.second].name} shares {each.grains:,} grain(s) and {each.share:.0%} of its area "
        f"with {frames[each.first].name}."
        for each in shares.overlaps
        if each.grains or each.share >= 0.01
    ]
    placed = {frames[row] for each in shares.overlaps for row in (each.first, each.second)}
    empty = [
        f.name
        for f in sample.maybe_planes
        if f in scans and f not in placed and scans[f].inside.sum() < FEW_GRAINS
    ]
    if len(empty) > 1:
        result.area_doubt = (
            f"{len(empty):,} photos, such as {empty[0]} and {empty[1]}, show too little to tell whether they "
            "are planes of one field, as others are, so there is no concentration. Name planes with --stack."
        )
    elif shares.more_are_likely:
        result.area_doubt = (
            "the photos overlap, but have too few grains to show every overlap, so there is no "
            "concentration. Give --area-mm2, or --no-merge to count all of each photo's grains and area."
        )
    return {
        frame: replace(scan, inside=inside, read=read)
        for (frame, scan), inside, read in zip(scans.items(), shares.inside, shares.read, strict=True)
    }
