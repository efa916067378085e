"""Whether the classifier calls the taxa that it never saw `unknown`, and whether names carry to another lab.

python benchmarks/novelty.py SET

SET is the build of 72class.yaml. The classifier is fitted without every fifth class, and then labels the true
boxes of val as one sample: its real grains, and its pasted ones. It is also fitted without CPD-1's real and
pasted grains, whose Eucalyptus it then knows from POLLEN73S alone.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from held_out import HERE
from sklearn.metrics import roc_auc_score

from pollensynth.build import plan_build
from pollensynth.dataset.crops import cut_real_crops
from pollensynth.dataset.folder import open_dataset
from pollensynth.inference.classifier import Bank, Classifier, embed_crops
from pollensynth.inference.detections import Detections
from pollensynth.inference.policy import Policy, Thresholds
from pollensynth.inference.run import ClassifierCard
from pollensynth.recipe import load_recipe
from pollensynth.taxonomy import POLLEN, UNKNOWN
from pollensynth.training.classifier import ClassifierTraining, fit_classifier
from pollensynth.training.config import ClassifierSpec
from pollensynth.training.crops import Crops, cut_picks, cut_real, join_crops, pick_grains

LEFT_OUT, PASTED_PER_CLASS = 14, 8


def fitted(training: ClassifierTraining, crops: Crops, stages: list, kept: np.ndarray) -> Classifier:
    """To the `kept` crops. A stage is some encoders, with their embeddings of all crops."""
    present = np.unique(crops.classes[kept & (crops.classes >= 0)])
    classes = np.where(crops.classes < 0, -1, np.searchsorted(present, crops.classes))[kept]
    groups = np.unique(crops.groups[kept], return_inverse=True)[1]
    columns = list(map(torch.from_numpy, (classes, groups, kept[kept], crops.pasted[kept])))
    names = np.array(training.examples.class_names)[present].tolist()
    card = ClassifierCard.model_construct(class_names=names, backbones=training.spec.backbones, views=1)
    banks = [(encoders, Bank.of([each[kept] for each in own], *columns)) for encoders, own in stages]
    return fit_classifier(card, banks, torch.empty(0))


def labelled(classifier: Classifier, crops: np.ndarray) -> Detections:
    table = classifier.judge(crops).numpy()
    columns = np.zeros((len(crops), 4)), table[:, :-2], np.ones(len(crops))
    found = Detections(*columns, novelty=table[:, -2], unfamiliarity=table[:, -1])
    return Policy(dict.fromkeys(classifier.card.class_names, POLLEN), Thresholds(named=0)).label(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", type=Path)
    dataset, spec, rng = open_dataset(parser.parse_args().set), ClassifierSpec(), np.random.default_rng(0)
    names, plan = list(dataset.roles), plan_build(load_recipe(HERE / "72class.yaml"))
    with TemporaryDirectory() as folder:
        training = ClassifierTraining(dataset, spec, 0, Path(folder), torch.device("cpu"))
    real = [(facts, np.frombuffer(jpeg, np.uint8)) for facts, jpeg in cut_real_crops(plan, "val")]
    scenes = [image for image in dataset.read("val").images if image.synthetic]
    val = join_crops(
        cut_real(real, len(real), 0, names, training.framing, rng),
        cut_picks(scenes, pick_grains(scenes, PASTED_PER_CLASS, rng), names, training.framing, rng),
    )
    train = training.crops(names, rng)
    stages = [(each, embed_crops(each, train.pixels, 1)) for each in (training.encoders, [training.quick])]
    cretan = [plan.assignment.groups[e.origin] for e in plan.found.readable if e.source == "cretan"]
    of_crete, truth = np.isin(train.groups, cretan), np.array(names)[val.classes]
    out = np.setdiff1d(range(len(names)), train.classes[of_crete])[::5][:LEFT_OUT]
    classifier = fitted(training, train, stages, ~np.isin(train.classes, out))
    for kind, rows in ("real", ~val.pasted), ("pasted", val.pasted):
        found = labelled(classifier, val.pixels[rows])
        is_new, unknown = np.isin(val.classes[rows], out), found.labels == UNKNOWN
        right, area = (found.labels == truth[rows])[~is_new].mean(), roc_auc_score(is_new, found.novelty)
        print(f"{is_new.sum()} {kind} grains of new taxa: {unknown[is_new].mean():.1%} are unknown")
        print(f"{(~is_new).sum()} of known ones: {unknown[~is_new].mean():.1%}, and {right:.1%} are right")
        print(f"AUROC of the novelty: {area:.3f}")
    rows = of_crete & ~train.pasted & (train.classes == names.index("Eucalyptus"))
    rows[np.flatnonzero(rows)[rows.sum() // 2 :]] = False  # the varied copies come last
    found = labelled(fitted(training, train, stages, ~of_crete), train.pixels[rows])
    first = np.array(found.class_names)[found.classes] == "Eucalyptus"
    unknown = np.mean(found.labels == UNKNOWN)
    print(f"{rows.sum()} Eucalyptus of CPD-1: {first.mean():.1%} rank it first; {unknown:.1%} are unknown")


if __name__ == "__main__":
    main()
