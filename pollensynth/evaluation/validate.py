"""Scoring a model on a built set, or on any photos with boxes."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pollensynth.arguments import GrainPx, UmPerPx, checked
from pollensynth.console import say
from pollensynth.dataset.coarse import coarsely
from pollensynth.dataset.folder import Dataset, annotation_file, find_dataset, is_dataset, open_dataset
from pollensynth.dataset.trained_files import ignoring, trained_groups, was_trained_on
from pollensynth.errors import UserError
from pollensynth.evaluation.metrics import Predictions
from pollensynth.evaluation.scoring import (
    Evaluated,
    Scores,
    best_thresholds,
    detect_photos,
    evaluate,
    of_kind,
    sum_up,
    usual_doubts,
)
from pollensynth.formats.annotations import AnnotatedImage
from pollensynth.formats.coco import read_coco
from pollensynth.images import read_rgb
from pollensynth.inference.detections import Detections
from pollensynth.inference.model import Model, load
from pollensynth.inference.progressive import Stages
from pollensynth.inference.run import BEST_WEIGHTS, Thresholds, is_shipped, open_run, save_card
from pollensynth.inference.scale import choose_scale, spread_sample
from pollensynth.listing import natural_order
from pollensynth.parallel import read_ahead
from pollensynth.pixel_size import ESTIMATED, ImageScale, stated_um_per_px
from pollensynth.sources.boxed import NO_AREA, NOT_ANNOTATED, read_boxed
from pollensynth.storage import AnyPath
from pollensynth.taxonomy import POLLEN, UNKNOWN, genus_of, label_key, without_numbers


@dataclass(frozen=True, repr=False)
class Validation:
    """A model's scores. `map50`, `map75` and `map` are of the real images if any has a grain.

    Attributes:
        real, synthetic: The scores on photos and on scenes, or None where none has a grain.
        locator: The locator's own validation, where a classifier names the grains.
        scale: How the images were resized, and why.
    """

    real: Scores | None
    synthetic: Scores | None
    model: Model
    scale: ImageScale
    class_names: list[str]  # what the class indices in `predictions` mean
    evaluated: list[Evaluated]
    file: Path  # the annotations that were scored
    class_index: dict[str, int]  # the class that each of their labels was scored as
    locator: "Validation | None" = None

    def __repr__(self) -> str:
        images = f"{self.leading.images} {self.scored_on} images"
        return f"<Validation on {images}: map50 {self.map50:.3f}, map {self.map:.3f}>"

    @property
    def scored_on(self) -> str:
        """The kind of image that `leading` is of."""
        return "real" if self.real else "synthetic"

    @property
    def leading(self) -> Scores:
        """The real images' scores where there are any, and else the scenes'."""
        scores = self.real or self.synthetic
        assert scores is not None
        return scores

    @property
    def map50(self) -> float:
        """COCO's mean average precision at an IoU of 0.5, from 0 to 1."""
        return self.leading.map50

    @property
    def map75(self) -> float:
        """The same at an IoU of 0.75."""
        return self.leading.map75

    @property
    def map(self) -> float:
        """Its mean over IoUs from 0.5 to 0.95."""
        return self.leading.map

    @property
    def no_real_images(self) -> list[str]:
        """The classes whose accuracy on photos this leaves unknown."""
        scored = {UNKNOWN, *(self.real.per_class if self.real else ())}
        return [name for name in self.class_names if name not in scored]

    @property
    def predictions(self) -> dict[Path, Predictions]:
        """By image, in its own pixels."""
        return {each.image.path: each.predictions for each in self.evaluated}


@checked
def validate(
    run: Model | AnyPath,
    data: AnyPath | None = None,
    um_per_px: UmPerPx | None = None,
    grain_px: GrainPx | None = None,
    agnostic: bool = False,
    device: str | None = None,
    stages: Stages | None = None,
    skip_blank: bool = True,
) -> Validation:
    """Score a model against true boxes.

    Args:
        run: A model, or what `load` takes.
        data: A built set, whose val split is scored, or annotations in any format that `build` reads.
            By default, the set that the model was trained on.
        um_per_px: The images' scale, in µm per pixel.
        grain_px: Or the width of a typical grain in them, in pixels. With neither, it is estimated.
        agnostic: Whether to score the finding of grains alone, whatever their class.
        device, stages: As for `load`.
        skip_blank: Whether to leave out tiles with no sharp detail, as `count` does.

    Example:
        >>> pollensynth.validate(model, "boxed/annotations.json").map50
    """
    model = load(run, stages, device)
    file, dataset = _locate(Path(data) if data else _own_set(model))
    images = _without_trained_grains(_read(file, dataset), dataset, model.card.trained_files)
    names, _ = _match_classes(model.class_names, _as_scored(model, images, agnostic), agnostic, file)
    if unknown := names[len(model.class_names) :]:
        say(f"The model was not trained on these classes, so they score 0: {', '.join(unknown)}.")
    scale = _scale(model, images, dataset, um_per_px, grain_px)
    # As in `count`, a photo with no stated scale may turn out to have another than the rest.
    is_open = scale.source == ESTIMATED and not (scale.um_per_px or dataset) and len(images) > 1
    found, located = detect_photos(model, images, scale.factor, skip_blank, scale if is_open else None)
    whole = _validation(model, images, found, scale, file, agnostic)
    if not (model.locator and model.classifier):
        return whole
    alone = model.with_classifier(None)
    with suppress(UserError):  # with another run's classifier, the locator may know none of the classes
        return replace(whole, locator=_validation(alone, images, located, scale, file, agnostic))
    return replace(whole, locator=_validation(alone, images, located, scale, file, True))


def _validation(
    model: Model,
    images: list[AnnotatedImage],
    found: list[Detections],
    scale: ImageScale,
    file: Path,
    agnostic: bool,
) -> Validation:
    images = _as_scored(model, images, agnostic)
    names, index_of = _match_classes(model.class_names, images, agnostic, file)
    evaluated = evaluate(model.policy, images, found, index_of, agnostic)
    real, synthetic = (sum_up(of_kind(evaluated, kind), names, model) for kind in (False, True))
    return Validation(real, synthetic, model, scale, names, evaluated, file, index_of)


def _as_scored(model: Model, images: list[AnnotatedImage], agnostic: bool) -> list[AnnotatedImage]:
    """A localiser by itself is scored on its own few classes."""
    if model.classifier or not (card := model.card.locator) or card.names_taxa:
        return images
    return coarsely(images, card.data.roles, [POLLEN] if agnostic else card.class_names)


def calibrate(run: AnyPath, validation: Validation) -> Thresholds:
    """Store the validation's best thresholds, each with the stage that it was measured for.

    A classifier that came from another run gets its threshold in that run.
    """
    model, path = validation.model, Path(run)
    if is_shipped(run):
        raise UserError(f"{run} is part of the package. Give `count` the best threshold as --confidence.")
    if path.is_file() and path.name != BEST_WEIGHTS:
        raise UserError(f"{run}: thresholds are stored for a run's best weights. Give the run's folder.")
    if not model.locator or (own := open_run(run)).folder.resolve() != model.folder.resolve():
        raise UserError(f"{run}: these scores are not of its locator. Validate that run, with its localiser.")
    of_locator = validation.locator or validation
    best, whole = (best_thresholds(each.real, each.synthetic) for each in (of_locator, validation))
    if best.measured_on == "nothing":
        raise UserError(f"{validation.file}: the model finds none of its grains, so no threshold is best.")
    if not _scored_names(of_locator):
        best.named = own.locator.thresholds.named
    policy = replace(model.policy, thresholds=best)
    best.usual_doubts = usual_doubts(of_locator.evaluated, of_locator.real, policy)
    own.locator.thresholds = best
    save_card(own.folder, own.card)
    if not model.classifier:
        return best
    home = open_run(model.origin.stages.classifiers or run)
    assert home.card.classifier
    if _scored_names(validation) and whole.measured_on != "nothing":
        home.card.classifier.threshold, home.card.classifier.measured_on = whole.named, whole.measured_on
        save_card(home.folder, home.card)
    return best.model_copy(update={"named": home.card.classifier.threshold})


def _scored_names(validation: Validation) -> bool:
    known = validation.model.class_names
    return validation.class_names[: len(known)] == known


def _own_set(model: Model) -> Path:
    data = model.card.data
    if any(stage.data.digest != data.digest for stage in model.card.stages):
        raise UserError(
            f"{' or '.join(map(str, model.origin.stages.runs)) or model} was trained on another set, so it "
            f"may have seen the grains in the val of {data.path}. Name the images to score with --data."
        )
    if dataset := find_dataset(data.path, data.digest):
        return dataset.root
    if is_dataset(data.path):
        raise UserError(
            f"{data.path} was rebuilt after this run was trained, so its val may hold grains that the "
            "model has seen. Train again, or name the images to score with --data."
        )
    raise UserError(
        f"{data.path}, which this run was trained on, is gone. Name the images to score with --data."
    )


def _locate(data: Path) -> tuple[Path, Dataset | None]:
    """The annotations, and the built set that they belong to, if any."""
    if is_dataset(data):
        return annotation_file(data, "val"), open_dataset(data)
    root = data.absolute().parent.parent
    ours = data.is_file() and data.name.startswith("instances_") and is_dataset(root)
    return data, open_dataset(root) if ours else None


def _read(file: Path, dataset: Dataset | None) -> list[AnnotatedImage]:
    annotations = read_coco(file.absolute(), outlines=False) if dataset else read_boxed(file)
    for entry in annotations.skipped:
        if entry.reason != NOT_ANNOTATED and NO_AREA not in entry.reason:
            raise UserError(
                f"{entry.origin}: {entry.reason}. Correct {file}, as a score without it would mislead."
            )
    if annotations.skipped:
        first = annotations.skipped[0]
        say(f"Left out {len(annotations.skipped):,} item(s), such as {first.origin}: {first.reason}.")
    images = [image for image in annotations.images if not image.model_labelled]
    unchecked, has_boxes = len(annotations.images) - len(images), any(image.grains for image in images)
    if unchecked and not has_boxes:
        raise UserError(
            f"{file}: its boxes are model-labelled, so a score against them would show only how well "
            "two models agree. Verify them with `pollensynth review`, or give other photos with --data."
        )
    if not has_boxes:
        raise UserError(f"{file} has no boxes to score against. Give other photos with --data.")
    if unchecked:
        say(f"Left out {unchecked:,} model-labelled image(s), as their boxes are no ground truth.")
    return images


def _without_trained_grains(
    images: list[AnnotatedImage], dataset: Dataset | None, trained: set[str]
) -> list[AnnotatedImage]:
    """A parent run, another stage or another set may have trained on what this set holds out."""
    if not dataset:
        if known := sum(image.path.is_file() and was_trained_on(image.path, trained) for image in images):
            say(
                f"The model was trained on {known:,} of these {len(images):,} photos, so they score too high."
            )
        return images
    if not (groups := trained_groups(dataset, trained)):
        return images
    fair = ignoring(images, groups)
    before, after = (sum(len(image.grains) for image in each) for each in (images, fair))
    if not after:
        raise UserError(
            f"The model was trained on all that {dataset.root} holds out. Give other photos with --data."
        )
    say(f"Ignoring {before - after:,} of {before:,} instances, as the model was trained on their files.")
    return fair


def _match_classes(
    known: list[str], images: list[AnnotatedImage], agnostic: bool, file: Path
) -> tuple[list[str], dict[str, int]]:
    """The model's classes and then any that only the file has, and the index of each of its labels."""
    labels = sorted({region.label for image in images for region in image.regions})
    if agnostic:
        return [POLLEN], dict.fromkeys(labels, 0)
    names = {label_key(name): name for name in known}
    plain_labels = without_numbers(labels)
    aliases = {label_key(plain): label_key(name) for name, plain in without_numbers(known).items()}
    keys = {}
    for label in labels:
        plain = label_key(plain_labels.get(label, label))
        # A model of genera can be scored on species.
        genus = label_key(genus_of(label)) if genus_of(label) in known else None
        options = label_key(label), plain, aliases.get(plain), genus
        keys[label] = next((key for key in options if key and key in names), label_key(label))
    unknown = [label for label in labels if keys[label] not in names]
    if unknown == labels:
        raise UserError(
            f"{file}: the model knows none of its classes ({', '.join(labels[:5])}). Rename them to the "
            f"model's ({', '.join(known[:5])}), or score without classes by --agnostic."
        )
    names |= {keys[label]: label for label in unknown}
    return list(names.values()), {label: list(names).index(key) for label, key in keys.items()}


def _scale(
    model: Model,
    images: list[AnnotatedImage],
    dataset: Dataset | None,
    um_per_px: float | None,
    grain_px: float | None,
) -> ImageScale:
    if um_per_px and not (grain_px or model.card.um_per_px):
        say("The model's training data had no µm scale, so --um-per-px cannot be used.")
    paths = spread_sample(sorted((image.path for image in images), key=lambda path: natural_order(path.name)))
    stated = {dataset.um_per_px} if dataset else set(map(stated_um_per_px, paths))
    return choose_scale(
        model.card,
        model.locator,
        paths[0].parent,
        lambda: list(read_ahead(read_rgb, paths)),
        um_per_px,
        grain_px,
        stated.pop() if len(stated) == 1 else None,
        dataset.scale_id if dataset else None,
    )
