"""Runs of every format version must open, and mean the same, in every later release."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pollensynth.dataset.folder import open_dataset
from pollensynth.formats.annotations import boxes_of
from pollensynth.images import read_rgb
from pollensynth.inference.model import load
from pollensynth.inference.progressive import Stages
from pollensynth.inference.run import open_run, save_tensors
from pollensynth.models.architectures import make_network
from pollensynth.models.design import Design
from pollensynth.models.encoder import open_encoder
from pollensynth.models.tile_filter import TileFilter
from pollensynth.training.config import load_config
from tests.saved.holding import assert_holds

HERE = Path(__file__).parent
CARD = {
    "format_version": 1,
    "architecture": "hieraedgenet-n",
    "class_names": ["Betula", "Pinus"],
    "input_size": 64,
    "um_per_px": None,
    "class_sizes_px": [20, 40],
    "largest_grain_px": 50,
    "data": {"path": "data/set", "digest": "0", "scale_id": "0", "factor": 0.75},
}
# The spread of the class and side logits at each level, as the network gave them when the format was fixed.
OUTPUT = [0.45243, 0.013537, 0.16388, 0.21972, 0.14227, 0.24748]
# The same for all the class logits, and for the boxes.
OTHER_OUTPUTS = {
    "yolo11n": [0.43549, 92.583],
    "yolo12n": [0.66466, 105.12],
    "hieraedgenet-rtdetr": [1.8466, 26.455],
    "rtdetr-r18": [0.79818, 16.148],
    "rtdetr-r50": [1.8227, 26.259],
    "retinanet": [0.25106, 66.634],
    "tile-filter": [0.049309, 18.798],
}
# What run-2 said of three boxes: each class's probability, the novelty and the unfamiliarity.
JUDGED = [
    [0.170, 0.005, 0.326, 0.021, 0.485, 0.398],
    [0.787, 0.066, 0.041, 0.035, 0.083, 0.022],
    [0.026, 0.012, 0.022, 0.014, 0.955, 0.014],
]
JUDGED_QUICKLY = [
    [0.295, 0.111, 0.024, 0.018, 0.420, 0.187],
    [0.787, 0.066, 0.041, 0.035, 0.083, 0.022],
    [0.031, 0.023, 0.008, 0.016, 0.897, 0.135],
]


def by_name(name, shape):
    """Values that depend on a tensor's name and shape alone, so that a change to either shows."""
    waves = np.sin(zlib.crc32(name.encode()) % 1000 + np.arange(np.prod(shape)) ** 2 % 9973).reshape(shape)
    is_gain = name.endswith(("running_var", "norm.weight"))
    return torch.tensor(waves * (0.2 if len(shape) < 2 else 1.5 / np.prod(shape[1:]) ** 0.5) + is_gain)


def filled(network, prefix=""):
    weights = network.state_dict(prefix=prefix)
    return {name: by_name(name, each.shape).to(each.dtype) for name, each in weights.items()}


def save_run(folder, tensors, **card):
    save_tensors(folder / "model.safetensors", tensors)
    (folder / "run.json").write_text(json.dumps(CARD | card))
    return folder


def image():
    return (by_name("image", (12288,)) * 600 + 128).byte().view(1, 64, 64, 3)


@torch.no_grad()
def prediction_of(folder, architecture):
    network = (
        TileFilter() if architecture == "tile-filter" else make_network(2, Design(architecture=architecture))
    )
    return open_run(save_run(folder, filled(network), architecture=architecture)).network()(image())


def test_hieraedgenet_gives_the_same_output(tmp_path):
    prediction = prediction_of(tmp_path, "hieraedgenet-n")
    spreads = [float(part.std()) for logits in prediction[:2] for part in logits[0].split([64, 16, 4])]
    assert spreads == pytest.approx(OUTPUT, rel=1e-3)


@pytest.mark.parametrize("architecture", OTHER_OUTPUTS)
def test_the_other_networks_give_the_same_output(tmp_path, architecture):
    found = prediction_of(tmp_path, architecture)
    spreads = [float(found.class_logits.std()), float(found.boxes().std())]
    assert spreads == pytest.approx(OTHER_OUTPUTS[architecture], rel=1e-3)


def save_classifiers(folder, backbone="resnet18", features=896, **facts):
    tensors = filled(open_encoder(backbone, 64, False, "last").body, "backbones.0.body.") | {
        "features.0": by_name("features", (4, features)).float() / 20,
        "classes": torch.tensor([0, 0, 1, 1]),
        "groups": torch.arange(4),
        "unseen": torch.ones(4, dtype=bool),
        "choice": torch.tensor([0, 0]),
        "weights": 20 * torch.tensor([[1.0, -1], [-1, 0], [1, 1], [-1, 0]]),
        "offsets": torch.tensor([-1.0, 1.0]),
        "backgrounds": image(),
    }
    card = {"architecture": "one-vs-rest", "backbones": [backbone], "views": 2, "box_margin": 0}
    return save_run(folder, tensors, **card, class_images=[2, 2], **facts)


def test_classifiers_give_the_same_probabilities(tmp_path):
    classifier = load(save_classifiers(tmp_path), Stages(localiser=False), "cpu").classifier
    probabilities = classifier.classify(image()[0].numpy(), np.array([[8, 8, 50, 40]])).probabilities
    assert probabilities[0] == pytest.approx([0.263, 0.847], abs=0.01)


def test_a_torchvision_backbone_keeps_the_scaling_that_it_learnt_with(tmp_path):
    run = save_classifiers(tmp_path, "torchvision/googlenet", 1024)
    [encoder] = load(run, Stages(localiser=False)).classifier.encoders
    assert (encoder.mean / 255).tolist() == pytest.approx([0.485, 0.456, 0.406])


def test_three_runs_join_with_their_own_thresholds_and_roles(tmp_path):
    def thresholds(grain, named):
        return {"thresholds": {"grain": grain, "named": named, "measured_on": "real"}}

    coarse = {"class_names": ["pollen", "impurity", "bubble"], "class_sizes_px": [15] * 3, "localiser": True}
    locator = save_run(tmp_path / "l", filled(make_network(3, Design())), **coarse, **thresholds(0.41, 0.42))
    tile_filter = save_run(
        tmp_path / "f", filled(TileFilter()), architecture="tile-filter", **thresholds(0.1, 1)
    )
    taxa = {"class_names": ["Betula", "Fungal"], "debris_classes": ["fungal spore"]}
    model = load(
        locator, Stages(tile_filter, save_classifiers(tmp_path / "c", **taxa, **thresholds(0.6, 0.6)))
    )
    assert model.policy.roles == {"Betula": "pollen"} | dict.fromkeys(
        ["Fungal", "impurity", "bubble"], "debris"
    )
    assert (model.policy.thresholds.grain, model.policy.thresholds.named) == (0.41, 0.6)
    assert model.filter.card.threshold == 0.1
    assert load(locator).policy.thresholds.named == 0.42


@pytest.mark.parametrize(
    ("text", "stage"),
    [
        ("architecture: one-vs-rest\nbackbones: [resnet18]", "classifier"),
        ("architecture: tile-filter\nsteps: 9", "filter"),
    ],
)
def test_a_config_that_names_its_stage_as_an_architecture_opens(tmp_path, text, stage):
    (tmp_path / "config.yaml").write_text(text)
    assert load_config(tmp_path / "config.yaml").stage == stage


@pytest.fixture
def run_2(tmp_path):
    """As `train` wrote it for dataset-2. Its backbones had these weights, which are too large to keep."""
    shutil.copy(HERE / "run-2" / "run.json", tmp_path)
    tensors = load_file(HERE / "run-2" / "solved.safetensors")
    for stage, name, pooling in ("", "resnet18", "texture"), ("quick.", "mobilenetv4_conv_small", "blocks"):
        weights = filled(open_encoder(name, 32, False, pooling).body)
        tensors |= {f"{stage}backbones.0.body.{key}": each for key, each in weights.items()}
    save_tensors(tmp_path / "classifier.safetensors", tensors)
    save_tensors(tmp_path / "model.safetensors", filled(make_network(5, Design(), 64)))
    return tmp_path


def test_a_card_of_version_2_loses_nothing(run_2):
    model = load(run_2)
    assert_holds(model.card.model_dump(mode="json"), json.loads((run_2 / "run.json").read_bytes()))
    assert model.policy.roles == open_dataset(HERE / "dataset-2").roles
    assert model.locator.card.outputs == [*model.class_names, "pollen"]


def test_a_classifier_of_version_2_and_its_quick_look_judge_the_same(run_2, monkeypatch):
    monkeypatch.setattr("pollensynth.models.encoder.choose_dtype", lambda _: torch.float32)  # on any CPU
    photo = open_dataset(HERE / "dataset-2").read("train").images[0]
    boxes = np.vstack([boxes_of(photo.regions), [[0, 0, 96, 96]]])
    whole = load(run_2, device="cpu").classifier
    for classifier, wanted in (whole, JUDGED), (whole.quick, JUDGED_QUICKLY):
        found = classifier.classify(read_rgb(photo.path), boxes)
        table = np.column_stack([found.probabilities, found.novelty, found.unfamiliarity])
        np.testing.assert_allclose(table, wanted, atol=0.02)
