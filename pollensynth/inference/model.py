"""The model: a locator, an optional classifier and filter, and the policy that labels a grain."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from PIL import Image
from pydantic import SkipValidation

from pollensynth.arguments import GrainPx, UmPerPx, checked
from pollensynth.boxes import as_boxes
from pollensynth.digests import file_digest, text_digest
from pollensynth.errors import UserError
from pollensynth.images import as_rgb, read_rgb, resize, scaled_size, size_of
from pollensynth.inference.blank_tiles import Filter, busy_mask, windows_to_scan
from pollensynth.inference.classifier import Classifier, CropSource, crops_in, load_classifier
from pollensynth.inference.detections import Detections
from pollensynth.inference.engines import TorchEngine
from pollensynth.inference.locator import Locator
from pollensynth.inference.merge import suppress_overlaps
from pollensynth.inference.onnx import OnnxEngine
from pollensynth.inference.policy import Policy
from pollensynth.inference.progressive import Stages
from pollensynth.inference.run import Card, lacks_locator, open_run, run_path
from pollensynth.inference.scale import choose_scale, keeps_scale
from pollensynth.models.device import choose_device, side_by_side
from pollensynth.parallel import read_ahead
from pollensynth.pixel_size import ImageScale, stated_um_per_px
from pollensynth.storage import AnyPath, InFolder

WORTH_NAMING = 0.5  # of the threshold for a grain: weaker boxes would cost time and count for little
WINDOW_OVERLAP, SAME_WINDOW_IOU = 0.5, 0.1  # with no locator


class Detected(NamedTuple):
    """One image's grains, in its own pixels."""

    found: Detections  # not yet labelled, which takes the whole sample
    located: Detections  # every box as the locator gave it


@dataclass(frozen=True)
class Origin:
    """All that another machine needs to load the same model."""

    run: Path
    stages: Stages = field(default_factory=Stages)
    device: str | None = None
    compiled: bool = False
    weights: tuple[Path, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Model(InFolder):
    """A trained model. `pollensynth.train` and `pollensynth.load` give one.

    It stands for its run wherever a run's folder is asked for.

    Example:
        >>> model = pollensynth.load("runs/demo-1")
        >>> found = model.predict("survey/1.jpg")
    """

    origin: Origin
    policy: Policy
    locator: Locator | None = None
    classifier: Classifier | None = None
    filter: Filter | None = None  # it takes the place of the test for blank tiles

    def __fspath__(self) -> str:
        return str(self.origin.run)

    def __repr__(self) -> str:
        return f"<Model {self}: {len(self.class_names)} classes>"

    @property
    def folder(self) -> Path:
        """The run's folder, or for an ONNX file the one that holds it."""
        run = self.origin.run
        return run.parent if run.is_file() else run

    @property
    def class_names(self) -> list[str]:
        """What grains can be labelled as. Any model can also call a grain "unknown"."""
        return self.policy.class_names

    @property
    def card(self) -> Card:
        """The facts of each stage, as in run.json."""
        return _card_of(self.locator, self.classifier, self.filter)

    @checked
    def predict(
        self,
        image: Annotated[np.ndarray | Image.Image | AnyPath, SkipValidation],
        um_per_px: UmPerPx | None = None,
        grain_px: GrainPx | None = None,
    ) -> Detections:
        """Find and name the grains in one image. Nothing is written.

        They are the grains that `count` reports, and also those that the image's edge cuts by more than half.

        Args:
            image: An RGB array (height, width, 3), a grey one (height, width), a Pillow image, or a
                photo's path. An array is uint8, uint16, or floats from 0 to 1.
            um_per_px: The image's scale, in µm per pixel. By default, what a TIFF file states.
            grain_px: Or the width of a typical grain in the image, in pixels. With neither, the scale
                is estimated, which takes longer than the rest.

        Returns:
            The grains, with boxes in the image's own pixels.

        Example:
            >>> found = model.predict(pixels, grain_px=100)
            >>> len(found), found.boxes, found.labels, found.scores
        """
        self.refuse_partial()
        if isinstance(image, np.ndarray | Image.Image):
            path, pixels, stated = None, as_rgb(image), None
        else:
            path = _as_path(image)
            pixels, stated = read_rgb(path), stated_um_per_px(path)
        scale = choose_scale(
            self.card, self.locator, path or "the image", lambda: [pixels], um_per_px, grain_px, stated
        )
        [result] = self.detect(lambda _: pixels, [None], scale.factor)
        return replace(self.policy.label(result.found), image=pixels)

    def detect[Job](
        self,
        read: Callable[[Job], np.ndarray],
        jobs: Sequence[Job],
        factor: float,
        skip_blank: bool = True,
        weak: bool = False,
        usual: ImageScale | None = None,
    ) -> Iterator[Detected]:
        """The grains in each job's image, which `factor` brings to the model's scale.

        With `weak`, boxes below the threshold stay too. `usual` is the estimate that gave the factor, if an
        image may leave it for a scale of its own.
        """

        def read_both(job: Job) -> tuple[np.ndarray, np.ndarray]:
            return (pixels := read(job)), resize(pixels, scaled_size(size_of(pixels), factor))

        def in_turn(images: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[Detected]:
            waiting: deque[tuple[np.ndarray, np.ndarray]] = deque()  # a batch may span several images

            def scaled() -> Iterator[np.ndarray]:
                for both in images:
                    waiting.append(both)
                    yield both[1]

            for located in self.locate(scaled(), skip_blank):
                pixels, small = waiting.popleft()
                located = located.resized(size_of(small), size_of(pixels))
                found = located if weak else located[self.policy.accepts(located.objectness)]
                if self.locator and self.classifier:
                    found = self.worth_naming(found)
                    found = self.name(found, crops_in(pixels, found.boxes))
                own = factor
                if usual and not keeps_scale(self.card, self.locator, found, size_of(pixels), small, factor):
                    own = choose_scale(self.card, self.locator, "", [pixels].copy, usual=usual).factor
                if own == factor:
                    yield Detected(found, located)
                else:
                    yield from self.detect(np.asarray, [pixels], own, skip_blank, weak)

        if self.threaded:
            return side_by_side(lambda job: next(in_turn([read_both(job)])), jobs)
        return in_turn(read_ahead(read_both, jobs))

    @property
    def threaded(self) -> bool:
        """Whether images are best worked on side by side, each by a thread of its own."""
        return bool(self.locator and self.locator.engine.threaded)

    def locate(self, images: Iterable[np.ndarray], skip_blank: bool) -> Iterator[Detections]:
        """Every box in images of the model's scale. `count`, `val` and `predict` all come here."""
        if not (locator := self.locator):
            return (self._slide_windows(pixels, skip_blank) for pixels in images)
        its_say = self.classifier.card.locator_weight if self.classifier else 1
        many_views = locator.card.names_taxa and its_say > 0.5
        return locator.locate(locator.tiled(pixels, skip_blank, self.filter, many_views) for pixels in images)

    def name(self, located: Detections, crops: CropSource, wanted: np.ndarray | bool = True) -> Detections:
        """With the classifier's probabilities. It is spared the boxes that are not `wanted`."""
        if not (self.locator and self.classifier):
            return located
        own = np.isin(self.locator.card.class_names, self.card.located_classes)
        asked, taxa = ~own[located.classes], len(self.classifier.card.class_names)
        probabilities = np.zeros((len(located), len(self.class_names)), np.float32)
        probabilities[~asked, taxa:] = located.probabilities[~asked][:, own]
        probabilities[asked, :taxa] = located.objectness[asked, None] / taxa
        found = Detections(located.boxes, probabilities, located.objectness)
        rows = np.flatnonzero(asked & wanted)
        named = self.classifier.name(crops, rows, self.policy.accepts(located.objectness[rows]))
        probabilities[rows, :taxa] = named.probabilities
        found.novelty[rows], found.unfamiliarity[rows] = named.novelty, named.unfamiliarity
        return self.blend(found, located, self.classifier.card.locator_weight)

    def blend(self, classified: Detections, located: Detections, locator_weight: float) -> Detections:
        """The weighted geometric mean of the two stages' probabilities. They err on different grains.

        Of a taxon that was added later, the locator can only say that there is a grain.
        """
        if not (locator_weight and self.locator and self.card.names_together):
            return classified
        known = len(self.locator.card.class_names)
        added = located.objectness[:, None].repeat(len(self.class_names) - known, axis=1)
        own = np.hstack([located.probabilities, added])
        probabilities = classified.probabilities ** (1 - locator_weight) * own**locator_weight
        return replace(classified, probabilities=probabilities.astype(np.float32))

    def worth_naming(self, located: Detections) -> Detections:
        return located[self.policy.accepts(located.objectness / WORTH_NAMING)]

    def _slide_windows(self, pixels: np.ndarray, skip_blank: bool) -> Detections:
        """With no locator, a grain is a window of the typical size that the classifier accepts."""
        assert self.classifier
        side = round(self.card.grain_px)
        busy = busy_mask(pixels, side, skip_blank, self.filter)
        boxes = as_boxes(windows_to_scan(pixels, side, WINDOW_OVERLAP * side, busy))
        return suppress_overlaps(self.classifier.classify(pixels, boxes), SAME_WINDOW_IOU)

    def refuse_partial(self) -> None:
        """A run of one stage can be trained and extended, but finds no grains by itself."""
        if not self.locator and self.origin.stages.localiser:
            raise lacks_locator(self.origin.run, self.card)

    def with_classifier(self, classifier: Classifier | None) -> "Model":
        return assemble(self.origin, self.locator, classifier, self.filter)

    def digest(self) -> str:
        """Equal for two models that give the same grains."""
        policy = self.policy
        files = [file_digest(path) for path in self.origin.weights]
        return text_digest(files, self.card, policy.roles, policy.thresholds, sorted(policy.out_of_season))


def _as_path(image: object) -> Path:
    try:
        return Path(image)  # type: ignore[arg-type]
    except TypeError:
        raise UserError(
            f"`image` must be an array, a Pillow image or a path, and not {type(image).__name__}."
        ) from None


def _card_of(locator: Locator | None, classifier: Classifier | None, tile_filter: Filter | None) -> Card:
    return Card.model_construct(
        locator=locator.card if locator else None,
        classifier=classifier.card if classifier else None,
        filter=tile_filter.card if tile_filter else None,
    )


def assemble(
    origin: Origin,
    locator: Locator | None,
    classifier: Classifier | None = None,
    tile_filter: Filter | None = None,
) -> Model:
    card = _card_of(locator, classifier, tile_filter)
    naming = card.classifier or card.stages[0]
    # Confusions were measured with the stages that were trained together.
    is_own = not card.classifier or (card.locator and card.locator.data.digest == naming.data.digest)
    policy = Policy(
        card.roles, card.thresholds, frozenset(), naming.families, naming.confusion if is_own else {}
    )
    return Model(origin, policy, locator, classifier, tile_filter)


@checked
def load(
    run: Model | AnyPath, stages: Stages | None = None, device: str | None = None, compiled: bool = False
) -> Model:
    """Open a trained model.

    Args:
        run: "any-pollen", a run's folder, a weights file in it, or an ONNX file. A `Model` comes back as
            it is, unless the other arguments change it.
        stages: Other stages in place of the run's own, or only some taxa.
        device: Such as "cpu" or "cuda:1". By default, the best one present.
        compiled: Whether to compile the locator first, which pays in long jobs.

    Example:
        >>> model = pollensynth.load("runs/demo-1")
    """
    stages = None if stages == Stages() else stages
    if isinstance(run, Model) and not (stages or device or compiled):
        model = run
    else:
        before = run.origin if isinstance(run, Model) else Origin(run_path(run))
        stages = (stages or before.stages).absolute()
        model = open_stages(Origin(before.run, stages, device or before.device, compiled or before.compiled))
    model.refuse_partial()
    return model


def open_stages(origin: Origin) -> Model:
    """With whichever stages the run and its swaps have."""
    stages, device = origin.stages, choose_device(origin.device)
    if stages.classifiers and not (stages.localiser and stages.classify):
        raise UserError("--classifiers goes with neither --no-localiser nor --no-classifier. Leave one out.")
    locator = classifier = tile_filter = own = None
    weights = []
    if origin.run.suffix == ".onnx":
        engine = OnnxEngine(origin.run, device)
        locator, weights = Locator(engine.card, engine), [origin.run]
    elif (own := open_run(origin.run)).card.locator and stages.localiser:
        card = own.locator
        locator = Locator(
            card,
            TorchEngine(own.network(card), card.input_size, device, "auto", origin.compiled, in_place=True),
        )
        weights.append(own.weights(card))
    if (source := open_run(stages.filter) if stages.filter else own) and source.card.filter:
        tile_filter = Filter(source.card.filter, source.network(source.card.filter), device)
        weights.append(source.weights(source.card.filter))
    elif stages.filter:
        raise UserError(f"{stages.filter} is not a tile filter. Train one with the config `filter`.")
    source = open_run(stages.classifiers) if stages.classifiers else own
    if source and source.card.classifier and (stages.classify or not locator):
        classifier = load_classifier(source, device)
        weights.append(source.weights(source.card.classifier))
    elif stages.classifiers or not stages.localiser:
        raise UserError(f"{stages.classifiers or origin.run} holds no classifiers. Give a run that has some.")
    model = assemble(replace(origin, weights=tuple(weights)), locator, classifier, tile_filter)
    return replace(model, policy=model.policy.with_taxa(stages.taxa))
