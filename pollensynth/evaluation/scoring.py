"""Running a detector on boxed images, and summing up how it did on the real ones and on the scenes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pollensynth.console import track
from pollensynth.evaluation import curves
from pollensynth.evaluation.metrics import ClassScore, GroundTruth, Matches, Predictions, class_scores, match
from pollensynth.formats.annotations import AnnotatedImage, boxes_of
from pollensynth.images import read_rgb
from pollensynth.inference.detections import Detections, join
from pollensynth.inference.engines import MIN_SCORE
from pollensynth.inference.model import Model
from pollensynth.inference.policy import Confusion, Policy, Thresholds
from pollensynth.pixel_size import ImageScale
from pollensynth.taxonomy import POLLEN, coarse_class

# The most training images that a class of each group is seen in, as LVIS sets them.
FREQUENCIES = {"rare": 10, "common": 100, "frequent": np.inf}
TRUSTED_F1 = 0.8  # a model that finds val's grains worse than this has no doubts excused


@dataclass(frozen=True)
class Evaluated:
    image: AnnotatedImage
    predictions: Predictions  # in the image's own pixels
    matches: Matches
    pairs: curves.Pairs


@dataclass(frozen=True)
class GroupScore:
    classes: int
    map50: float
    map75: float
    map: float


@dataclass(frozen=True)
class Scores:
    images: int
    map50: float
    map75: float
    map: float
    per_class: dict[str, ClassScore]
    by_frequency: dict[str, GroupScore]
    f1: float  # the mean of the classes'
    confidence: float  # the naming threshold that gives it
    grain_f1: float  # the same for finding grains, whatever their class
    grain_confidence: float
    confused: list[curves.Confused]  # at `confidence`
    counted: dict[str, int]  # by what `count` would call them, at the run's own thresholds


def detect_photos(
    model: Model,
    images: Sequence[AnnotatedImage],
    factor: float,
    skip_blank: bool = True,
    usual: ImageScale | None = None,
) -> tuple[list[Detections], list[Detections]]:
    """What the model finds in each image's own pixels, and what its locator alone does. Weak boxes stay."""
    detected = model.detect(read_rgb, [image.path for image in images], factor, skip_blank, True, usual)
    results = list(track(detected, "Detecting", len(images)))
    return [each.found for each in results], [each.located for each in results]


def evaluate(
    policy: Policy,
    images: Sequence[AnnotatedImage],
    detections: Sequence[Detections],
    index_of: dict[str, int] | None = None,
    agnostic: bool = False,
) -> list[Evaluated]:
    """`index_of` is the class of each of the images' labels, which by default are the policy's own."""
    index_of = index_of or {name: index for index, name in enumerate(policy.class_names)}
    scored = {kind: _scored_classes(policy, images, kind) for kind in (False, True)}
    evaluated = []
    for image, every, labelled in zip(images, detections, _labelled(policy, images, detections), strict=True):
        found = labelled[scored[image.synthetic][every.classes]]
        if agnostic:
            labels = np.full(len(found), POLLEN)
            found = Detections(found.boxes, found.objectness[:, None], found.objectness, labels)
        # A grain is offered to every class that gives it a score, as average precision ranks within a class.
        rows, classes = np.nonzero((scores := found.class_scores) >= MIN_SCORE)
        predictions = Predictions(found.boxes[rows], classes, scores[rows, classes])
        truth = _truth(image, index_of)
        evaluated.append(Evaluated(image, predictions, match(truth, predictions), curves.pair(truth, found)))
    return evaluated


def _labelled(
    policy: Policy, images: Sequence[AnnotatedImage], detections: Sequence[Detections]
) -> list[Detections]:
    """The real images are one sample, and the scenes another."""
    labelled = list(detections)
    for kind in False, True:
        if places := [place for place, image in enumerate(images) if image.synthetic == kind]:
            whole, start = policy.label(join([detections[place] for place in places])), 0
            for place in places:
                labelled[place] = whole[start : (start := start + len(detections[place]))]
    return labelled


def real_confusion(evaluated: Sequence[Evaluated], policy: Policy) -> Confusion:
    """Empty if no person has labelled a real image among them."""
    pairs = [each.pairs for each in of_kind(evaluated, False) if not each.image.model_labelled]
    return (
        curves.label_confusion(curves.join_pairs(pairs), policy.class_names, policy.thresholds.grain)
        if pairs
        else {}
    )


def _scored_classes(policy: Policy, images: Sequence[AnnotatedImage], synthetic: bool) -> np.ndarray:
    """Where nobody boxed the debris or the markers, to find some is no mistake."""
    labels = {region.label for image in images if image.synthetic == synthetic for region in image.regions}
    boxed = {POLLEN} | {coarse_class(label, policy.roles) for label in labels}
    return np.array([coarse_class(name, policy.roles) in boxed for name in policy.class_names])


def _truth(image: AnnotatedImage, index_of: dict[str, int]) -> GroundTruth:
    regions = image.regions
    return GroundTruth(
        boxes_of(regions),
        np.array([index_of[region.label] for region in regions], int),
        np.array([region.crowd for region in regions], bool),
    )


def of_kind(evaluated: Sequence[Evaluated], synthetic: bool) -> list[Evaluated]:
    return [each for each in evaluated if each.image.synthetic == synthetic]


def accepted_pairs(evaluated: Sequence[Evaluated]) -> curves.Pairs:
    """At the best threshold for a grain."""
    pairs = curves.join_pairs([each.pairs for each in evaluated])
    return curves.accepted(pairs, curves.best_confidence(curves.grain_f1(pairs)))


def sum_up(evaluated: Sequence[Evaluated], names: list[str], model: Model) -> Scores | None:
    """None if the images hold no grain."""
    by_index = class_scores([each.matches for each in evaluated]) if evaluated else {}
    if not by_index:
        return None
    per_class = {names[index]: score for index, score in by_index.items()}
    whole = _mean(list(per_class.values()))
    pairs = accepted_pairs(evaluated)
    f1, grain_f1 = curves.mean_f1(pairs), curves.grain_f1(pairs)
    confidence = curves.naming_confidence(pairs)
    return Scores(
        len(evaluated),
        whole.map50,
        whole.map75,
        whole.map,
        per_class,
        _by_frequency(per_class, model),
        float(np.interp(confidence, curves.CONFIDENCES, f1)),
        confidence,
        float(grain_f1.max()),
        curves.best_confidence(grain_f1),
        curves.most_confused(curves.confusion(pairs, len(names), confidence), names),
        dict(Counter(pairs.labels[model.policy.accepts(pairs.objectness)].tolist()).most_common()),
    )


def _mean(scores: list[ClassScore]) -> GroupScore:
    return GroupScore(len(scores), *np.mean([(s.map50, s.map75, s.map) for s in scores], axis=0).tolist())


def _by_frequency(per_class: dict[str, ClassScore], model: Model) -> dict[str, GroupScore]:
    card = model.card.classifier or model.card.stages[0]
    members: dict[str, list[ClassScore]] = {group: [] for group in FREQUENCIES}
    for name, images in zip(card.class_names, card.class_images, strict=False):
        if name in per_class:
            members[next(group for group, most in FREQUENCIES.items() if images <= most)].append(
                per_class[name]
            )
    return {group: _mean(scores) for group, scores in members.items() if scores}


def usual_doubts(evaluated: Sequence[Evaluated], real: Scores | None, policy: Policy) -> tuple[float, float]:
    """Those of `Thresholds`, on the real images."""
    if not real or real.grain_f1 < TRUSTED_F1:
        return 0, 0
    finds = np.concatenate([each.pairs.objectness for each in of_kind(evaluated, False)])
    above, below = np.divide(policy.doubts(finds), max(policy.accepts(finds).sum(), 1)).tolist()
    return above, below


def best_thresholds(real: Scores | None, synthetic: Scores | None) -> Thresholds:
    """From real images where there are any."""
    scores = real or synthetic
    if not scores or not scores.grain_f1:
        return Thresholds()
    return Thresholds(
        grain=scores.grain_confidence, named=scores.confidence, measured_on="real" if real else "synthetic"
    )
