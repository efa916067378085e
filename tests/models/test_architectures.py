"""Every network learns, and comes back from its files as it was."""

import cv2
import numpy as np
import pytest
import torch

from pollensynth.evaluation.metrics import GroundTruth, Predictions, class_scores, match
from pollensynth.inference.engines import TorchEngine
from pollensynth.inference.locator import Locator
from pollensynth.inference.model import load
from pollensynth.inference.run import Card, Run, save_card, save_tensors
from pollensynth.models.architectures import make_network
from pollensynth.models.blocks import AttentionBlock
from pollensynth.models.design import Design
from pollensynth.models.info import model_info
from pollensynth.training.config import TrainConfig
from pollensynth.training.examples import CROWD
from pollensynth.training.learner import Learner
from pollensynth.training.locator import inherit
from pollensynth.training.loop import Schedule
from pollensynth.training.loss import without_crowds
from pollensynth.training.optimize import freeze_norms
from pollensynth.training.processes import Processes
from pollensynth.training.windows import Batch
from tests.cards import locator_card

CPU = torch.device("cpu")
BOXES = [
    [[2, 4, 32, 34], [32, 30, 62, 62]],
    [[30, 2, 60, 34], [2, 30, 32, 60]],
    [[4, 2, 36, 32], [28, 32, 60, 62]],
]
CLASSES = [[0, 1], [0, 1], [1, 0]]


def discs():
    pixels = np.full((3, 64, 64, 3), 200, np.uint8)
    for image, boxes, classes in zip(pixels, BOXES, CLASSES, strict=True):
        for (x0, y0, x1, y1), index in zip(boxes, classes, strict=True):
            ellipse = ((x0 + x1) / 2, (y0 + y1) / 2), (x1 - x0, y1 - y0), 0
            cv2.ellipse(image, ellipse, [(170, 30, 30), (30, 30, 170)][index], cv2.FILLED)
    return Batch(torch.from_numpy(pixels), torch.tensor(BOXES).float(), torch.tensor(CLASSES))


def card_of(design, names):
    return locator_card(names, input_size=64, largest_grain_px=32, **design)


@pytest.mark.parametrize(("name", "published"), [("yolo11n", 2_653_648), ("yolo12n", 2_628_224)])
def test_the_baselines_have_the_papers_parameters(name, published):
    bins = 16  # the paper counts these constants too
    assert model_info(make_network(120, Design(architecture=name)), 64).parameters_folded + bins == published


def test_area_attention_stays_within_its_band():
    torch.manual_seed(0)
    block, x = AttentionBlock(64, areas=4, position_kernel=1).eval(), torch.randn(2, 64, 8, 6)
    banded = block(x)
    block.areas = 1
    assert torch.allclose(banded, torch.cat([block(band) for band in x.chunk(4, dim=2)], 2), atol=1e-5)
    assert not torch.allclose(banded, block(x), atol=1e-3)


def test_the_switches_take_out_what_they_name():
    def layers(**switches):
        return set(make_network(2, Design(**switches)).state_dict())

    whole = layers()
    assert {name.split(".")[1] for name in whole - layers(edges="none")} == {
        "edges",
        "fuse_p3",
        "fuse_p4",
        "fuse_p5",
    }
    assert {name[:12] for name in whole - layers(omni_kernel=False)} == {"neck.to_d3.0"}
    assert layers(edges="zeroed") == whole
    for edges, varies in ("sobel", True), ("zeroed", False):
        maps = make_network(2, Design(edges=edges)).backbone.edges.eval()(torch.randn(2, 64, 16, 16))
        assert bool((maps[0][0] != maps[0][1]).any()) == varies
    with pytest.raises(ValueError, match="yolo11n has no edge path"):
        Design(architecture="yolo11n", edges="none")


@pytest.mark.parametrize(
    ("design", "steps", "rate"),
    [
        ({"architecture": "hieraedgenet-n"}, 60, 4e-3),
        ({"edges": "none", "omni_kernel": False}, 60, 4e-3),
        ({"architecture": "yolo11n"}, 60, 4e-3),
        ({"architecture": "yolo12n"}, 60, 4e-3),
        ({"architecture": "retinanet"}, 30, 2e-4),
        ({"architecture": "rtdetr-r18"}, 60, 4e-4),
        ({"architecture": "rtdetr-r50"}, 80, 6e-4),
        ({"architecture": "hieraedgenet-rtdetr"}, 100, 4e-4),
    ],
    ids=lambda each: "-".join(map(str, each.values())) if isinstance(each, dict) else "",
)
def test_it_overfits_then_saves_loads_and_predicts_the_same(design, steps, rate, tmp_path):
    torch.manual_seed(0)
    config = TrainConfig(steps=steps, optimizer="muon" if rate > 1e-3 else "adamw", **design)
    batch, learner = discs(), Learner(make_network(2, config), config, Processes(CPU))
    for layer in learner.network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 0.5  # so few steps would leave the stored statistics behind
    for step in range(steps):
        if step == int(steps * (1 - config.frozen_norms)):
            freeze_norms(learner.network)
        learner.step([batch], rate * Schedule(steps, step=step).rate)
    card, images = card_of(design, ["red", "blue"]), list(batch.pixels.numpy())
    found = list(Locator(card, TorchEngine(learner.network, 64, CPU)).detect_tiles(images))
    matches = [
        match(
            GroundTruth(np.array(boxes), np.array(classes), np.zeros(2, bool)),
            Predictions(own.boxes, own.classes, own.scores),
        )
        for own, boxes, classes in zip(found, BOXES, CLASSES, strict=True)
    ]
    assert min(score.map50 for score in class_scores(matches).values()) > 0.9
    save_tensors(tmp_path / "model.safetensors", learner.network.state_dict())
    save_card(tmp_path, Card(locator=card))
    for before, after in zip(found, load(tmp_path, device="cpu").locator.detect_tiles(images), strict=True):
        assert np.array_equal(before.boxes, after.boxes)
        assert np.array_equal(before.class_scores, after.class_scores)


@pytest.mark.parametrize("name", ["yolo11n", "retinanet"])
def test_a_known_class_keeps_its_scores_under_other_classes(name, tmp_path):
    card = card_of({"architecture": name}, ["Acer", "Betula"])
    parent = make_network(2, card).eval()
    for layer in parent.class_outputs():
        torch.nn.init.normal_(layer.bias)
    save_tensors(tmp_path / "model.safetensors", parent.state_dict())
    child, pixels = (
        inherit(Run(tmp_path, Card(locator=card)), ["betula", "Pinus", "Salix"]).eval(),
        discs().pixels[:1],
    )
    assert torch.allclose(child(pixels).class_logits[..., 0], parent(pixels).class_logits[..., 1], atol=1e-4)


def test_a_crowd_is_blacked_out_except_under_a_grain():
    boxes, classes = torch.tensor([[[0, 0, 40, 20], [30, 10, 50, 30.0]]]), torch.tensor([[CROWD, 0]])
    wanted = torch.ones(64, 64)
    wanted[:20, :40], wanted[10:30, 30:50] = 0, 1
    assert torch.equal(
        without_crowds(Batch(torch.ones(1, 64, 64, 3).byte(), boxes, classes))[0, ..., 1].float(), wanted
    )
