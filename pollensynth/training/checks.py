"""Scoring the network while it trains, to keep the best weights and to stop in time."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel

from pollensynth.boxes import box_centres, edge_gaps
from pollensynth.dataset.folder import Dataset
from pollensynth.dataset.trained_files import ignoring, trained_groups
from pollensynth.evaluation import curves
from pollensynth.evaluation.metrics import ClassScore
from pollensynth.evaluation.scoring import (
    best_thresholds,
    detect_photos,
    evaluate,
    of_kind,
    real_confusion,
    sum_up,
    usual_doubts,
)
from pollensynth.formats.annotations import AnnotatedImage, boxes_of
from pollensynth.images import read_rgb, size_of
from pollensynth.inference.blank_tiles import Filter
from pollensynth.inference.engines import TorchEngine
from pollensynth.inference.locator import Locator
from pollensynth.inference.model import Origin, assemble
from pollensynth.inference.policy import Confusion, Thresholds
from pollensynth.inference.run import ANY_POLLEN, Card, FilterCard, LocatorCard, StageCard, open_run
from pollensynth.models.network import Network
from pollensynth.training.config import TrainConfig
from pollensynth.training.examples import Examples


class Check(BaseModel):
    step: int
    fitness: float | None  # None where val is empty
    thresholds: Thresholds
    metrics: dict[str, float]
    confusion: Confusion = {}


def val_sample(dataset: Dataset, trained_files: set[str], most: int) -> list[AnnotatedImage]:
    """Empty if val has no grain that the model has not been trained on."""
    val = ignoring(dataset.read("val").images, trained_groups(dataset, trained_files))
    val = [image if image.synthetic else _whole_grains(image) for image in val]
    return _sample(val, most) if any(image.grains for image in val) else []


def _whole_grains(tile: AnnotatedImage) -> AnnotatedImage:
    """A photo's tiles cut far more grains than the photo does, which would overstate the mistakes."""
    gaps = edge_gaps(boxes_of(tile.regions), tile.size or (0, 0))
    cut = (
        replace(each, crowd=True) if gap < 1 else each for each, gap in zip(tile.regions, gaps, strict=True)
    )
    return replace(tile, regions=tuple(cut))


class Checker:
    """Scores a locator, and makes its run's card."""

    measure = "mAP@.5:.95"

    def __init__(
        self, examples: Examples, stage: StageCard, config: TrainConfig, device: torch.device
    ) -> None:
        self.stage, self.config, self.device = stage, config, device
        val = examples.relabelled(val_sample(examples.dataset, stage.data.checksums, config.check_images))
        self.has_val = any(image.grains for image in val)
        # With no val, the thresholds must come from train.
        self.images = val if self.has_val else _sample(examples.images, config.check_images)

    def card(self, best: Check, record: dict[str, object]) -> Card:
        changes = {
            "thresholds": best.thresholds,
            "confusion": best.confusion,
            "training": self.stage.training | record,
        }
        return Card(locator=LocatorCard(**dict(self.stage) | changes))

    def check(self, network: Network, step: int) -> Check:
        card = LocatorCard(**dict(self.stage))
        model = assemble(Origin(Path()), Locator(card, TorchEngine(network, card.input_size, self.device)))
        found = detect_photos(model, self.images, card.data.factor)[0]
        evaluated = evaluate(model.policy, self.images, found)
        real, synthetic = (
            sum_up(of_kind(evaluated, kind), card.class_names, model) for kind in (False, True)
        )
        check = Check(step=step, fitness=None, thresholds=best_thresholds(real, synthetic), metrics={})
        if card.finds_any_pollen and (real or synthetic):  # it is also used on slides unlike any in val
            f1 = curves.grain_f1(curves.join_pairs([each.pairs for each in of_kind(evaluated, not real)]))
            check.thresholds.grain = curves.best_confidence(f1, open_run(ANY_POLLEN).locator.thresholds.grain)
        if self.has_val:
            policy = replace(model.policy, thresholds=check.thresholds)
            check.confusion = real_confusion(evaluate(policy, self.images, found), policy)
            check.thresholds.usual_doubts = usual_doubts(evaluated, real, policy)
            by_class: dict[str, ClassScore] = {}
            # A class is scored on real images if it has any.
            for kind, scores in ("synthetic", synthetic), ("real", real):
                if scores:
                    by_class |= scores.per_class
                    check.metrics |= {f"{kind}_map50": scores.map50, f"{kind}_map": scores.map}
            check.fitness = check.metrics["fitness"] = statistics.mean(s.map for s in by_class.values())
        return check


class FilterChecker(Checker):
    """The threshold is the highest that keeps the wanted share of the real grains, and of the pasted ones."""

    measure = "the share of tiles dropped is"

    def card(self, best: Check, record: dict[str, object]) -> Card:
        changes = {"threshold": best.thresholds.grain, "training": self.stage.training | record}
        return Card(filter=FilterCard(**dict(self.stage) | changes))

    def check(self, network: Network, step: int) -> Check:
        tiles = []
        on_grains: dict[bool, list[float]] = {False: [], True: []}
        tile_filter = Filter(FilterCard(**dict(self.stage)), network, self.device)
        for image in self.images:
            pixels = read_rgb(image.path)
            scores = tile_filter.scores(pixels, self.stage.grain_px / self.stage.data.factor)
            boxes = boxes_of(image.grains)
            whole = edge_gaps(boxes, size_of(pixels)) > 1
            x, y = (box_centres(boxes[whole]) * size_of(scores) / size_of(pixels)).astype(int).T
            on_grains[image.synthetic] += scores[y, x].tolist()
            tiles.append(scores.ravel())
        lows = [
            np.quantile(own, 1 - self.config.filter.recall, method="lower")
            for own in on_grains.values()
            if own
        ]
        threshold = float(min(lows, default=0))
        dropped = float(np.mean(np.concatenate(tiles) < threshold))
        thresholds = Thresholds(grain=threshold, measured_on="real" if on_grains[False] else "synthetic")
        return Check(step=step, fitness=dropped, thresholds=thresholds, metrics={"fitness": dropped})


def _sample(images: Sequence[AnnotatedImage], most: int) -> list[AnnotatedImage]:
    """The same ones every time: half of them real if possible, and empty ones last."""
    shuffled = [images[index] for index in np.random.default_rng(0).permutation(len(images))]
    shuffled.sort(key=lambda image: not image.grains)
    real, scenes = ([image for image in shuffled if image.synthetic == kind] for kind in (False, True))
    real = real[: max(most // 2, most - len(scenes))]
    return real + scenes[: most - len(real)]
