"""What depends on a confidence threshold: F1, and which classes are taken for which."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pollensynth.evaluation.metrics import IGNORED, GroundTruth, Predictions, match
from pollensynth.inference.detections import Detections
from pollensynth.inference.policy import NO_GRAIN, Confusion, certainty
from pollensynth.inference.run import LIKELIER_THAN_NOT

CONFIDENCES = np.arange(5, 100) / 100
NOTHING = -1
NEARLY_BEST, CLEARLY_WORSE = 0.002, 0.02  # of F1
NAMED_SHARE = 0.98


@dataclass(frozen=True)
class Pairs:
    """Detections, each under its likeliest class, and the grain that each one lies on, whatever its class."""

    objectness: np.ndarray
    scores: np.ndarray  # the certainty of that class
    named: np.ndarray
    labels: np.ndarray  # what `count` would call them
    truly: np.ndarray  # the grain's class, or NOTHING
    true_classes: np.ndarray  # of all the grains that there were to find


def pair(truth: GroundTruth, found: Detections) -> Pairs:
    order = np.argsort(-found.objectness, kind="stable")
    classless = GroundTruth(truth.boxes, truth.classes * 0, truth.crowd)
    matches = match(classless, Predictions(found.boxes[order], order * 0, found.objectness[order]))
    counted = matches.outcomes[:, 0] != IGNORED
    found = found[order[counted]]
    truly = np.append(truth.classes, NOTHING)[matches.partners[counted]]
    return Pairs(
        found.objectness, certainty(found), found.classes, found.labels, truly, truth.classes[~truth.crowd]
    )


def join_pairs(images: Sequence[Pairs]) -> Pairs:
    return Pairs(
        *(np.concatenate([getattr(each, name) for each in images]) for name in Pairs.__annotations__)
    )


def accepted(pairs: Pairs, least_objectness: float) -> Pairs:
    """Only what is taken for a grain can be given a name."""
    return replace(pairs, scores=pairs.scores * (pairs.objectness >= least_objectness))


def _f1(scores: np.ndarray, right: np.ndarray, instances: int) -> np.ndarray:
    kept = scores >= CONFIDENCES[:, None]
    return 2 * (kept & right).sum(axis=1) / (kept.sum(axis=1) + instances)


def class_f1(pairs: Pairs) -> dict[int, np.ndarray]:
    """F1 at each of CONFIDENCES, for every class that has grains to find."""
    return {
        int(index): _f1(pairs.scores[own := pairs.named == index], pairs.truly[own] == index, instances)
        for index, instances in zip(*np.unique(pairs.true_classes, return_counts=True), strict=True)
    }


def mean_f1(pairs: Pairs) -> np.ndarray:
    return np.mean(list(class_f1(pairs).values()), axis=0)


def grain_f1(pairs: Pairs) -> np.ndarray:
    return _f1(pairs.objectness, pairs.truly != NOTHING, len(pairs.true_classes))


def best_confidence(f1: np.ndarray, proven: float | None = None) -> float:
    """The middle of the curve's top, which is often flat.

    One that is `proven` in other labs is left only as far as val clearly calls for.
    """
    if proven:
        good = CONFIDENCES[f1 >= f1.max() - CLEARLY_WORSE]
        return float(good[np.abs(good - proven).argmin()])
    top = CONFIDENCES[f1 >= f1.max() - NEARLY_BEST]
    return float(top[len(top) // 2])


def naming_confidence(pairs: Pairs) -> float:
    """The strictest that still names NAMED_SHARE of the grains whose likeliest class is right.

    With no unknown taxon in it, val would give its best F1 by naming everything.
    """
    right = pairs.scores[(pairs.named == pairs.truly) & (pairs.scores > 0)]
    least = np.quantile(right, 1 - NAMED_SHARE) if len(right) else LIKELIER_THAN_NOT
    return float(np.clip(int(least * 100) / 100, CONFIDENCES[0], LIKELIER_THAN_NOT))


def confusion(pairs: Pairs, classes: int, confidence: float) -> np.ndarray:
    """Counts by true class and named class. The last row is false finds, and the last column misses."""
    kept = pairs.scores >= confidence
    counts = np.zeros((classes + 1, classes + 1), int)
    np.add.at(counts, (pairs.truly[kept], pairs.named[kept]), 1)
    counts[:-1, -1] = np.bincount(pairs.true_classes, minlength=classes) - counts[:-1].sum(axis=1)
    return counts


def label_confusion(pairs: Pairs, names: Sequence[str], least_objectness: float) -> Confusion:
    """What `count` makes of each true class."""
    kept, rows = pairs.objectness >= least_objectness, {}
    for index in np.unique(np.append(pairs.true_classes, NOTHING)).tolist():
        labels = Counter(pairs.labels[kept & (pairs.truly == index)].tolist())
        labels[NO_GRAIN] = int((pairs.true_classes == index).sum()) - labels.total()
        rows[NO_GRAIN if index == NOTHING else names[index]] = dict(+labels)
    return rows if len(pairs.true_classes) else {}


@dataclass(frozen=True)
class Confused:
    truly: str
    named: str
    grains: int
    share: float  # of the true class's grains


def most_confused(counts: np.ndarray, names: Sequence[str]) -> list[Confused]:
    """Every pair that occurs, from the most grains down."""
    mistakes = [
        Confused(
            names[row],
            names[column],
            int(counts[row, column]),
            float(counts[row, column] / counts[row].sum()),
        )
        for row, column in np.argwhere(counts[:-1, :-1]).tolist()
        if row != column
    ]
    return sorted(mistakes, key=lambda each: (-each.grains, -each.share))
