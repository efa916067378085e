"""Finding the images that show the same thing: identical files, copies and re-shots."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from pollensynth.cache import mark_used, using_cache
from pollensynth.digests import source_digest, text_digest
from pollensynth.parallel import parallel_map
from pollensynth.splitting.copies import is_copy, similar_thumbnails
from pollensynth.splitting.features import Subject, extract
from pollensynth.splitting.reshots import reshot_candidates, same_field, same_grain
from pollensynth.storage import cache_dir, write_atomically

Likeness = Literal["identical", "copy", "re-shot"]
Pair = tuple[int, int, Likeness]

_INDEXED_KEYPOINTS = {"crop": 64, "boxes": 400}  # crops meet crops, and photos meet photos
MOST_KEYPOINTS = 1_280_000  # in one index, which then takes about 0.6 GB
_PAIRS = TypeAdapter(list[Pair])


@dataclass(frozen=True)
class Comparison:
    pairs: list[Pair]  # positions among the subjects; identical files are paired with the first of them
    unreadable: dict[str, str]  # the reason, by digest


@using_cache()
def compare(subjects: Sequence[Subject], workers: int | None = None) -> Comparison:
    """The result depends on neither `workers` nor, until there are too many to index at once, on names."""
    first: dict[str, int] = {}
    pairs: list[Pair] = []
    for position, subject in enumerate(subjects):
        if first.setdefault(subject.digest, position) != position:
            pairs.append((first[subject.digest], position, "identical"))
    by_content = {(subject.digest, subject.cache_file, subject.bare): subject for subject in subjects}
    distinct = [by_content[key] for key in sorted(by_content)]
    # One worker for each cache file: Windows can refuse to let two replace it at once.
    missing = list({subject.cache_file: subject for subject in distinct if not subject.is_cached()}.values())
    reasons = zip(missing, parallel_map(extract, missing, workers, "Fingerprinting"), strict=True)
    unreadable = {subject.digest: reason for subject, reason in reasons if reason}
    readable = [subject for subject in distinct if subject.digest not in unreadable]
    for *ends, likeness in _cached_pairs(readable, workers):
        a, b = sorted(first[readable[end].digest] for end in ends)
        pairs.append((a, b, likeness))
    return Comparison(sorted({pair for pair in pairs if pair[0] != pair[1]}), unreadable)


def _cached_pairs(subjects: list[Subject], workers: int | None) -> list[Pair]:
    code = source_digest("splitting/*.py")
    key = text_digest(code, *((subject.cache_file.name, subject.bare, subject.place) for subject in subjects))
    cache_file = cache_dir() / "duplicates" / f"{key}.json"
    mark_used(cache_file)
    try:
        return _PAIRS.validate_json(cache_file.read_bytes())
    except (FileNotFoundError, ValidationError):
        pairs = _near_pairs(subjects, workers)
        write_atomically(cache_file, _PAIRS.dump_json(pairs))
        return pairs


def _near_pairs(subjects: list[Subject], workers: int | None) -> list[Pair]:
    copies, reshots = set(similar_thumbnails(subjects)), set()
    for kind, keypoints in _INDEXED_KEYPOINTS.items():
        pool = [position for position, subject in enumerate(subjects) if subject.grains == kind]
        shards = _shards(pool, subjects, MOST_KEYPOINTS // keypoints)
        members = [[subjects[position] for position in shard] for shard in shards]
        proposed = parallel_map(partial(_proposals, keypoints=keypoints), members, workers, "Searching")
        reshots |= {
            (shard[a], shard[b]) for shard, found in zip(shards, proposed, strict=True) for a, b in found
        }
    candidates = sorted(copies | reshots)
    to_verify = [(subjects[a], subjects[b], (a, b) in copies, (a, b) in reshots) for a, b in candidates]
    likenesses = parallel_map(_verify, to_verify, workers, "Comparing")
    return [(a, b, likeness) for (a, b), likeness in zip(candidates, likenesses, strict=True) if likeness]


def _shards(pool: list[int], subjects: list[Subject], most: int) -> list[list[int]]:
    """Runs of at most `most`, by taxon and then by name. Any two within a quarter of a run share one."""
    ordered = sorted(pool, key=lambda position: subjects[position].place)
    overlap = most // 4
    starts = range(0, max(len(pool) - overlap, 1), most - overlap)
    return [sorted(ordered[start : start + most]) for start in starts]


def _proposals(members: list[Subject], keypoints: int) -> list[tuple[int, int]]:
    # Where a new focus leaves few keypoints to vote with, the framing is often much the same.
    return reshot_candidates(members, keypoints) + similar_thumbnails(members, 2, max_gap=1)


def _verify(pair: tuple[Subject, Subject, bool, bool]) -> Likeness | None:
    first, second, may_be_copy, may_be_reshot = pair
    if may_be_copy and is_copy(first, second):
        return "copy"
    same = same_grain if first.grains == "crop" else same_field
    return "re-shot" if may_be_reshot and same(first.load(), second.load()) else None
