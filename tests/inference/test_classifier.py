from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge

from pollensynth.inference.classifier import Bank, Framing, fit_ridge
from pollensynth.inference.detections import Detections
from pollensynth.inference.model import Origin, assemble
from pollensynth.inference.novelty import RIDGE, held_out_scores, regularised_inverse
from pollensynth.inference.policy import unknown_chances
from pollensynth.inference.run import ClassifierCard
from pollensynth.training.classifier import fit_classifier
from tests.cards import locator_card


def bank_of(embeddings, classes, groups=None):
    groups = torch.arange(len(classes)) if groups is None else groups
    return Bank.of(embeddings, classes, groups, classes >= -1, classes < -1)


def test_the_closed_forms_equal_refitting_without_each_group():
    torch.manual_seed(0)
    groups, wanted = torch.randint(0, 9, (90,)) * 3, torch.rand(90, 4).round().double()
    bank = bank_of([torch.randn(90, 8)], torch.arange(90) % 2, groups)
    kernel = bank.kernel(bank.features, 0)
    unexplained, kernel = bank.spans(2)(kernel, groups), kernel.double()
    scores = held_out_scores(regularised_inverse(kernel), wanted, groups)
    for group in groups.unique():
        own = groups == group
        refit = KernelRidge(alpha=RIDGE, kernel="precomputed").fit(kernel[~own][:, ~own], wanted[~own])
        assert np.allclose(scores[own], refit.predict(kernel[own][:, ~own]), atol=1e-6)
        rest = ~own & (bank.classes == 1)
        process = GaussianProcessRegressor(RBF(1, "fixed"), alpha=RIDGE)
        process.fit(bank.features[0][rest], np.zeros(int(rest.sum())))
        spread = process.predict(bank.features[0][own], return_std=True)[1]
        assert np.allclose(unexplained[own, 1], spread**2, atol=1e-4)


def test_each_class_takes_the_backbone_that_tells_it_apart():
    torch.manual_seed(0)
    classes = torch.arange(240) // 60
    marks = 3 * torch.randn(2, 4, 40)
    marks[0, 3], marks[1, 1] = marks[0, 2], marks[1, 0]  # each backbone confuses one pair

    def embeddings(of):
        return [each[of] + torch.randn(len(of), 40) for each in marks]

    bank = bank_of(embeddings(classes), classes)
    fit = fit_ridge(bank, 4, range(2))[0]
    assert fit.choice.tolist() == [0, 0, 1, 1]
    best, named = bank.probabilities(bank.project(embeddings(torch.arange(4))), fit).max(dim=1)
    assert named.tolist() == [0, 1, 2, 3] and (best > 0.5).all()


@pytest.mark.parametrize("known", [2, 12])
def test_new_taxa_are_novel_and_two_that_look_alike_are_not(known):
    torch.manual_seed(0)
    marks = torch.randn(known + 6, 400)
    marks[1] = marks[0]

    def embeddings(of):
        return [marks[of] + torch.randn(len(of), 400)]

    classes = torch.randint(-1, known, (600,))  # the last mark stands for what is no grain
    bank = bank_of(embeddings(classes), classes)
    novelty = fit_ridge(bank, known)[1]

    def unknown_in(sample):
        kernel = bank.kernel(bank.project(embeddings(sample)), 0)
        best = (kernel @ novelty.weights[:, :known]).argmax(dim=1).numpy()
        return unknown_chances(novelty(kernel, bank.spans(known)(kernel))[0].numpy(), best) > 0.5

    assert unknown_in(np.arange(200) % 2).mean() < 0.05
    mixed = np.append(np.arange(600) % known, known + np.arange(300) % 5)
    unknown = unknown_in(mixed)
    assert unknown[mixed < known].mean() < 0.1 and unknown[mixed >= known].mean() > 0.8


class Marks:
    """An encoder that reads a crop's embedding from one of its rows."""

    def __init__(self, row):
        self.row, self.seen = row, 0

    def embed(self, crops, views=1):
        self.seen += len(crops)
        return torch.from_numpy(crops[:, self.row])


def test_the_quick_backbone_names_the_plain_grains_and_passes_on_the_rest():
    torch.manual_seed(0)
    marks = torch.randn(8, 2, 400)

    def crops_of(classes):
        crops = marks[classes] + 0.7 * torch.randn(len(classes), 2, 400)
        crops[classes < 2, 1] = marks[0, 1]  # only the main backbone tells these two apart
        return crops.numpy()[:, None]

    classes, main, quick = torch.randint(6, (900,)), Marks(0), Marks(1)
    card, known = (
        ClassifierCard.model_construct(class_names=list("abcdef"), backbones=["x"], views=1),
        crops_of(classes),
    )
    stages = [([each], bank_of([each.embed(known[:, 0])], classes)) for each in (main, quick)]
    classifier = fit_classifier(card, stages, torch.empty(0))
    for taxon in range(8):  # the last two are new
        main.seen = 0
        table = classifier.judge(crops_of(torch.full((50,), taxon)))
        assert main.seen < 10 if 2 <= taxon < 6 else main.seen > 45
        right, novelty = (table[:, :-2].argmax(dim=1) == taxon).sum(), table[:, -2].median()
        assert right >= 48 if taxon < 6 else novelty > 0.5


def test_a_crop_is_centred_on_its_box_and_keeps_its_shape():
    pixels = np.zeros((100, 100, 3), np.uint8)
    pixels[30:50, 20:60] = 255
    [crops] = Framing(92, with_surroundings=True).cut(pixels, np.array([[20, 30, 60, 50]]))
    close, wide = (cv2.boundingRect(np.uint8(crop[..., 0] > 127)) for crop in crops)
    assert close == (6, 26, 80, 40) and wide == pytest.approx((33, 39, 26, 13), abs=1)


def test_two_stages_that_agree_on_a_class_outvote_one_that_is_sure_of_another():
    """The classifier has had Pinus added."""
    locator = SimpleNamespace(
        card=locator_card(["Acer", "Betula"], input_size=64, largest_grain_px=9, finds_any_pollen=True)
    )
    facts = dict(locator_card(["Acer", "Betula", "Pinus"], input_size=64, largest_grain_px=9))
    classifier = SimpleNamespace(card=ClassifierCard(**facts, backbones=[], views=1, box_margin=0))
    model, box = assemble(Origin(Path()), locator, classifier), np.array([[0.0, 0, 9, 9]])
    located = Detections(box, np.array([[0.64, 0.04]]), np.array([0.81]))
    classified = Detections(box, np.array([[0.25, 0.81, 0.01]]), located.objectness)
    assert model.blend(classified, located, 0.5).probabilities[0] == pytest.approx([0.4, 0.18, 0.09])
    classifier.card.data = classifier.card.data.model_copy(update={"digest": "another set"})
    assert model.blend(classified, located, 0.5) is classified
