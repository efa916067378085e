"""Grouped ten-fold cross-validation of the classifiers on POLLEN73S: the whole-slide paper's Table 6.

    python benchmarks/cross_validation.py OUT [--source pollen73s] [--size 112] [--views 2]

Each grain is cut out and set on plain grey, so that its slide says nothing of its species.
Needs scikit-learn.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch
from held_out import HERE
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold

from pollensynth.boxes import as_boxes
from pollensynth.build import plan_build
from pollensynth.cli.tuning import tune_process
from pollensynth.grains.harvest import Cutout
from pollensynth.inference.classifier import Bank, Framing, fit_ridge
from pollensynth.models.encoder import open_encoder
from pollensynth.recipe import load_recipe
from pollensynth.spreadsheets import write_table
from pollensynth.synthesis.sprites import load_sprite

BACKBONES = {
    "ResNet-18": "resnet18.a1_in1k",
    "ResNet-50": "resnet50.a1_in1k",
    "DINOv2-small": "vit_small_patch14_dinov2.lvd142m",
}
GREY_GAIN = 1.5  # the bare slide is 128 in a cut-out


def on_grey(cutout: Cutout, side: int) -> np.ndarray:
    sprite = cv2.copyMakeBorder(
        load_sprite(cutout.pixels, side).levels[0], *[side] * 4, cv2.BORDER_CONSTANT, value=(128, 128, 128, 0)
    )
    x, y, width, height = cv2.boundingRect((sprite[..., 3] > 127).view(np.uint8))
    pixels = cv2.convertScaleAbs(sprite[..., :3], alpha=GREY_GAIN)
    return Framing(side).cut(pixels, as_boxes([x, y, x + width, y + height]))[0, 0]


def embedded(source: str, side: int, views: int, out: Path) -> dict[str, np.ndarray]:
    if not (file := out / f"{source}-{side}-{views}.npz").exists():
        recipe = load_recipe(HERE / "72class.yaml", ["labels=as-labelled"])
        sources = tuple(each for each in recipe.sources if each.name in (source, "cretan"))
        plan = plan_build(recipe.model_copy(update={"sources": sources}))
        cutouts = [each for each in plan.found.cutouts if each.source == source]
        crops = [on_grey(each, side) for each in cutouts]
        np.savez(
            file,
            labels=[each.label for each in cutouts],
            groups=[plan.assignment.groups[each.origin] for each in cutouts],
            **{
                title: open_encoder(name, side).eval().embed(np.array(crops), views)
                for title, name in BACKBONES.items()
            },
        )
    return dict(np.load(file))


def predictions_of_fold(bank: Bank, unseen: list[torch.Tensor], classes: int) -> dict[str, np.ndarray]:
    unseen, predictions = bank.project(unseen), {}
    for number, title in enumerate(BACKBONES):
        known, held_out = bank.features[number].numpy(), unseen[number].numpy()
        predictions[title] = LogisticRegression(C=100).fit(known, bank.classes).predict(held_out)
    for title, choices in ("Best of the three for each class", range(3)), ("Combination", None):
        ridge = fit_ridge(bank, classes, choices)[0]
        predictions[title] = bank.probabilities(unseen, ridge).argmax(dim=1).numpy()
    return predictions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--source", default="pollen73s", help="polen23e is for choosing settings.")
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--views", type=int, default=2)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    tune_process()
    data = embedded(options.source, options.size, options.views, options.out)
    (names, classes), (_, groups) = (
        np.unique(data[key], return_inverse=True) for key in ("labels", "groups")
    )
    right: dict[str, np.ndarray] = {}
    for train, test in StratifiedGroupKFold(10, shuffle=True, random_state=0).split(classes, classes, groups):
        known, unseen = ([torch.tensor(data[title][rows]) for title in BACKBONES] for rows in (train, test))
        bank = Bank.of(known, *map(torch.tensor, (classes[train], groups[train], train >= 0, train < 0)))
        for title, predictions in predictions_of_fold(bank, unseen, len(names)).items():
            right.setdefault(title, np.zeros(len(classes)))[test] = predictions == classes[test]
    subsets = {"all": classes >= 0} | {name: classes == index for index, name in enumerate(names)}
    rows = [
        [name, own.sum(), *(f"{100 * each[own].mean():.1f}" for each in right.values())]
        for name, own in subsets.items()
    ]
    write_table(options.out / f"{options.source}.csv", ["class", "grains", *right], rows)
    print(f"{len(set(groups))} groups:", dict(zip(["class", "grains", *right], rows[0], strict=True)))


if __name__ == "__main__":
    main()
