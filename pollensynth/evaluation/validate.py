"""Scoring a run on a built set, or on any COCO file of photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pollensynth.boxes import as_boxes
from pollensynth.console import say, track
from pollensynth.dataset.folder import Dataset, annotation_file, is_dataset, open_dataset
from pollensynth.errors import UserError
from pollensynth.evaluation.metrics import ClassScore, Guesses, Matches, Truth, class_scores, match
from pollensynth.formats.annotations import AnnotatedImage, Annotations
from pollensynth.formats.coco import read_coco
from pollensynth.images import image_size, read_rgb, scaled_size
from pollensynth.inference.detector import MIN_SCORE, Detections, Detector
from pollensynth.inference.scale import estimate_factor
from pollensynth.models.device import choose_device
from pollensynth.models.run import RunCard, load_run
from pollensynth.taxonomy import genus_of, label_key

AGNOSTIC_CLASS = "pollen"


@dataclass(frozen=True)
class Scores:
    images: int
    map50: float
    map75: float
    map: float
    per_class: dict[str, ClassScore]


@dataclass(frozen=True)
class Validation:
    overall: Scores
    real: Scores | None  # None where no such image has a grain
    synthetic: Scores | None
    scale_factor: float  # the network's pixels per pixel of the images
    scale_from: str
    class_names: list[str]  # what the class indices in `guesses` mean
    guesses: dict[Path, Guesses]  # by image, in its own pixels
    file: Path  # the COCO file that was scored
    class_index: dict[str, int]  # the class that each of its labels was scored as


def validate(
    run: str | Path,
    data: str | Path | None = None,
    um_per_px: float | None = None,
    grain_px: float | None = None,
    agnostic: bool = False,
    device: str | None = None,
) -> Validation:
    """Score `run` on `data`: a built set's val split, or a COCO file. By default, the set it was trained on.

    `um_per_px` or `grain_px`, the typical grain's width, give the photos' scale. Otherwise it is estimated.
    """
    detector = Detector(load_run(run), choose_device(device))
    file, dataset = _locate(Path(data) if data else detector.card.data.path)
    if not data and dataset and dataset.train_digest != detector.card.data.digest:
        raise UserError(
            f"{dataset.root} was rebuilt after this run was trained, so its val may hold grains that the "
            "model has seen. Train again, or name the images to score with --data."
        )
    annotations = read_coco(file)
    if annotations.skipped:
        first = annotations.skipped[0]
        raise UserError(
            f"{first.origin}: {first.reason}. Correct {file}, as a score without it would mislead."
        )
    images = [image for image in annotations.images if image.regions is not None]
    if not any(not region.crowd for image in images for region in image.regions or ()):
        raise UserError(f"{file} has no boxes to score against. Give other photos with --data.")
    names, index_of = _match_classes(detector.card, annotations, agnostic, file)
    factor, scale_from = _scale(detector, images, dataset, um_per_px, grain_px)
    guesses = [_guesses(found, agnostic) for found in _detect(detector, images, factor)]
    matches = [match(_truth(image, index_of), own) for image, own in zip(images, guesses, strict=True)]
    overall = _scores(matches, names)
    assert overall is not None
    real, synthetic = (
        _scores([own for own, image in zip(matches, images, strict=True) if image.synthetic == wanted], names)
        for wanted in (False, True)
    )
    by_path = {image.path: own for image, own in zip(images, guesses, strict=True)}
    return Validation(overall, real, synthetic, factor, scale_from, names, by_path, file, index_of)


def _locate(data: Path) -> tuple[Path, Dataset | None]:
    """The COCO file, and the built set that it belongs to, if any."""
    if is_dataset(data):
        return annotation_file(data, "val"), open_dataset(data)
    files = sorted(data.glob("*.json")) if data.is_dir() else [data]
    if len(files) != 1 or not files[0].is_file():
        raise UserError(f"{data}: neither a built set nor a COCO file. Name one of those with --data.")
    root = files[0].absolute().parent.parent
    ours = files[0].name.startswith("instances_") and is_dataset(root)
    return files[0], open_dataset(root) if ours else None


def _match_classes(
    card: RunCard, annotations: Annotations, agnostic: bool, file: Path
) -> tuple[list[str], dict[str, int]]:
    """The model's classes and then any that only the file has, and the index of each of its labels."""
    labels = sorted({region.label for image in annotations.images for region in image.regions or ()})
    if agnostic:
        return [AGNOSTIC_CLASS], dict.fromkeys(labels, 0)
    names = {label_key(name): name for name in card.class_names}
    keys = {}
    for label in labels:
        # A model of genera can be scored on species.
        by_genus = label_key(label) not in names and genus_of(label) in card.class_names
        keys[label] = label_key(genus_of(label) if by_genus else label)
    unknown = [label for label in labels if keys[label] not in names]
    if unknown == labels:
        raise UserError(
            f"{file}: the model knows none of its classes ({', '.join(labels[:5])}). Rename them to the "
            f"model's ({', '.join(card.class_names[:5])}), or score without classes by --agnostic."
        )
    if unknown:
        say(f"The model was not trained on these classes, so they score 0: {', '.join(unknown)}.")
    names |= {keys[label]: label for label in unknown}
    return list(names.values()), {label: list(names).index(key) for label, key in keys.items()}


def _scale(
    detector: Detector,
    images: list[AnnotatedImage],
    dataset: Dataset | None,
    um_per_px: float | None,
    grain_px: float | None,
) -> tuple[float, str]:
    card = detector.card
    if grain_px:
        return float(np.median(card.class_sizes_px)) / grain_px, "the given grain size"
    if um_per_px and not card.um_per_px:
        say("The model's training data had no µm scale, so --um-per-px cannot be used.")
    um_per_px = um_per_px or (dataset.um_per_px if dataset else None)
    if um_per_px and card.um_per_px:
        return um_per_px / card.um_per_px, "µm per pixel"
    if dataset and dataset.scale_id == card.data.scale_id:
        return card.data.factor, "the training set"
    return estimate_factor(detector, [image.path for image in images]), "an estimate from the images"


def _detect(detector: Detector, images: list[AnnotatedImage], factor: float) -> list[Detections]:
    """Detections in each image's own pixels."""
    sizes = [image_size(image.path) for image in images]
    scaled = [scaled_size(size, factor) for size in sizes]
    pixels = (read_rgb(image.path, size) for image, size in zip(images, scaled, strict=True))
    return [
        Detections(found.boxes * np.tile(np.divide(size, small), 2), found.class_scores)
        for found, size, small in zip(
            track(detector.detect(pixels), "Detecting", len(images)), sizes, scaled, strict=True
        )
    ]


def _guesses(found: Detections, agnostic: bool) -> Guesses:
    """A grain is offered to every class that gives it a score, as average precision ranks within a class."""
    if agnostic:
        # Between the best class's score and the sum: a grain that two classes share still counts as sure.
        scores = np.linalg.norm(found.class_scores, ord=3, axis=1).clip(max=1)
        return Guesses(found.boxes, np.zeros(len(found.boxes), int), scores)
    rows, classes = np.nonzero(found.class_scores >= MIN_SCORE)
    return Guesses(found.boxes[rows], classes, found.class_scores[rows, classes])


def _truth(image: AnnotatedImage, index_of: dict[str, int]) -> Truth:
    regions = image.regions or ()
    return Truth(
        as_boxes([region.box_xyxy for region in regions]),
        np.array([index_of[region.label] for region in regions], int),
        np.array([region.crowd for region in regions], bool),
    )


def _scores(matches: Sequence[Matches], names: list[str]) -> Scores | None:
    per_class = class_scores(matches) if matches else {}
    if not per_class:
        return None
    map50, map75, mean = np.mean(
        [(score.map50, score.map75, score.map) for score in per_class.values()], axis=0
    ).tolist()
    return Scores(
        len(matches), map50, map75, mean, {names[index]: score for index, score in per_class.items()}
    )
