"""Teaching classifiers one more taxon, from a folder of its crops."""

import math
import re
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pollensynth.build import build
from pollensynth.dataset.folder import Dataset
from pollensynth.dataset.trained_files import train_files
from pollensynth.errors import UserError
from pollensynth.images import encode_jpeg
from pollensynth.inference.classifier import Classifier, Framing, embed_crops, load_classifier
from pollensynth.inference.model import Model, Origin, open_stages
from pollensynth.inference.run import CLASSIFIER_WEIGHTS, open_run, save_card
from pollensynth.models.device import choose_device
from pollensynth.recipe import Recipe, SourceSpec, SplitSpec, SynthesisSpec
from pollensynth.storage import AnyPath, write_atomically
from pollensynth.taxonomy import label_key, role_of
from pollensynth.training import run_folder
from pollensynth.training.classifier import fit_classifier
from pollensynth.training.crops import MOST_CROPS, cut_picks, pick_grains


def add_taxon(
    run: AnyPath,
    crops: str | Path,
    name: str | None = None,
    out: str | Path | None = None,
    device: str | None = None,
) -> Model:
    """Write a new run whose classifier also knows `name`, by default the folder's own.

    A known taxon gains the crops. The run's locator is copied as it is.
    """
    parent, crops = open_run(run), Path(crops).resolve()
    if not parent.card.classifier:
        raise UserError(
            f"{run} holds no classifiers to add a taxon to. Add its crops to the recipe, and train."
        )
    if not (name := " ".join((crops.name if name is None else name).split())):
        raise UserError("The taxon needs a name. Give one with --name.")
    if out:
        run_folder.refuse_used(Path(out))
    known = load_classifier(parent, choose_device(device))
    with tempfile.TemporaryDirectory() as work:
        pasted = _paste(known, crops, known.card.training["config"]["crops_per_class"], Path(work))
        extended = with_grains(known, pasted, name)
    extended.card.weights = CLASSIFIER_WEIGHTS
    folder = Path(out) if out else run_folder.numbered_folder(parent.folder.resolve().name)
    extended.save(folder)
    if locator := parent.card.locator:
        shutil.copyfile(parent.weights(locator), folder / locator.weights)
    save_card(folder, parent.card.model_copy(update={"classifier": extended.card}))
    return open_stages(Origin(folder, device=device))


def with_grains(known: Classifier, dataset: Dataset, label: str | None = None) -> Classifier:
    """With the grains of a set's train among its crops. A name that it lacks becomes a class.

    `label` takes the place of the set's only class.
    """
    card, old, rng = known.card.model_copy(deep=True), known.bank, np.random.default_rng(0)
    train, places = dataset.read("train"), {label_key(name): n for n, name in enumerate(card.class_names)}
    names = {own: label or own for own in train.class_names}
    for own, name in names.items():
        if places.setdefault(label_key(name), len(places)) == len(card.class_names):
            card.class_sizes_px.append(card.grain_px)
            card.class_names, card.class_images = [*card.class_names, name], [*card.class_images, 0]
            card.roles[name] = role_of(label) if label else dataset.roles[own]
    room = (MOST_CROPS - len(old.classes)) // len(train.class_names)
    picks = pick_grains(train.images, int(np.clip(room, 1, card.training["config"]["crops_per_class"])), rng)
    for _, name in {(number, region.label) for number, region in picks}:
        card.class_images[places[label_key(names[name])]] += 1
    new = cut_picks(train.images, picks, train.class_names, Framing.of(card), rng)
    more = {
        "classes": np.array([places[label_key(name)] for name in names.values()])[new.classes],
        "groups": np.unique(new.groups, return_inverse=True)[1] + int(old.groups.max()) + 1,
        "unseen": np.ones(len(picks), bool),
        "pasted": new.pasted,
    }
    columns: dict[str, Any] = {
        n: torch.cat([getattr(old, n), torch.from_numpy(own)]) for n, own in more.items()
    }
    stages = []
    for stage in filter(None, (known, known.quick)):
        added = stage.bank.project(embed_crops(stage.encoders, new.pixels, card.views))
        features = list(map(torch.cat, zip(stage.bank.features, added, strict=True)))
        stages.append((stage.encoders, replace(stage.bank, features=features, **columns)))
    card.data.files, card.confusion = " ".join(sorted(card.data.checksums | train_files(dataset))), {}
    extended = fit_classifier(card, stages, known.backgrounds)
    return replace(extended, novelty=known.novelty and extended.novelty)


def _paste(known: Classifier, crops: Path, count: int, work: Path) -> Dataset:
    """On the backgrounds that the other taxa were seen on, or the crops' own would be the taxon's mark."""
    if not len(known.backgrounds):
        raise UserError(
            "The classifier was trained on a set with no bare patch to paste on. Add the crops to the "
            "recipe, build it, and train the classifiers again."
        )
    for number, patch in enumerate(known.backgrounds.numpy()):
        write_atomically(work / "bare" / f"{number}.jpg", encode_jpeg(patch))
    grain_px = known.card.grain_px / known.card.data.factor
    grains = SourceSpec(name="crops", format="filenames", path=crops, label_pattern=re.compile(r"(\.)\w+$"))
    recipe = Recipe(
        sources=(grains, SourceSpec(name="bare", format="backgrounds", path=work / "bare")),
        synthesis=SynthesisSpec(
            images=math.ceil(count / 2),
            size=max(64, round(6 * grain_px)),
            grains=(1, 8),
            grain_px=max(8, grain_px),
            box_margin=known.card.box_margin,
        ),
        split=SplitSpec(val=0),
    )
    return build(recipe, work / "set")
