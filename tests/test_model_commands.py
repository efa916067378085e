"""`model prune`, `model explain` and `model compare`."""

import csv

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pollensynth.errors import UserError
from pollensynth.evaluation.validate import validate
from pollensynth.images import image_size
from pollensynth.inference.explain import explain, grad_cam
from pollensynth.inference.onnx import export_onnx
from pollensynth.inference.run import open_run
from pollensynth.models.architectures import make_network
from pollensynth.models.design import Design
from pollensynth.models.info import model_info
from pollensynth.models.network import load_weights
from pollensynth.models.tile_filter import TileFilter
from pollensynth.training.config import PruneTarget
from pollensynth.training.prune import prune_network
from tests.command import pollensynth


def test_a_pruned_run_meets_its_target_and_works_like_any_other(run, run_scores, tmp_path):
    result = pollensynth("model", "prune", run, "--steps", 30, "--out", tmp_path)
    assert (result.returncode, result.stdout.strip()) == (0, str(tmp_path)), result.stderr
    before, after = (model_info(open_run(each).network(), 96) for each in (run, tmp_path))
    assert 0.5 < after.parameters / before.parameters <= 0.69
    assert after.flops / before.flops <= 0.83
    assert sum(map(torch.numel, load_file(tmp_path / "model.safetensors").values())) < 0.7 * before.parameters
    scores = validate(tmp_path).leading.map50
    assert scores > run_scores.leading.map50 - 0.1
    assert validate(export_onnx(tmp_path)).leading.map50 == pytest.approx(scores, abs=0.02)


@pytest.mark.parametrize("name", ["hieraedgenet-n", "yolo11n", "yolo12n"])
def test_pruning_takes_dead_channels_without_changing_the_output(name):
    """It would change if a channel were taken from the wrong place of a concatenation."""
    torch.manual_seed(0)
    network, pixels = make_network(3, Design(architecture=name)), torch.randint(0, 256, (4, 64, 64, 3)).byte()
    layer = network.neck.down_d4
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1
    dead = torch.arange(128)[torch.arange(128) % 4 > 0]
    layer.conv.weight.data[dead] = layer.norm.weight.data[dead] = 0
    for half in network.neck.to_d5.first_half, network.neck.to_d5.second_half:
        half.conv.weight.data[:, dead] = 0
    network(pixels)
    wanted = network.eval()(pixels).class_logits
    prune_network(network, PruneTarget(parameters=0.99), 64)
    assert layer.conv.out_channels < 128
    fresh = make_network(3, Design(architecture=name)).eval()
    load_weights(fresh, network.state_dict())
    assert torch.allclose(fresh(pixels).class_logits, wanted, atol=1e-3)


def test_a_target_out_of_reach_is_refused(monkeypatch):
    monkeypatch.setattr("pollensynth.training.prune.ROUNDS", 4)
    with pytest.raises(UserError, match="no lower than"):
        prune_network(make_network(3, Design()), PruneTarget(flops=0.05), 64)


def test_grad_cam_of_a_linear_head_is_its_class_activation_map():
    torch.manual_seed(0)
    network = TileFilter().eval()
    window = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    with torch.no_grad():
        network.output.bias.zero_()
        network.output.weight.abs_()
        wanted = network(torch.tensor(window)[None]).class_logits.view(8, 8).relu().numpy()
    wanted = cv2.resize(wanted, (64, 64))
    for heat in grad_cam(network, window, 0.5):
        assert np.allclose(heat, wanted / wanted.max(), atol=1e-3)


def test_explain_shows_each_run_the_same_grain(run, small_set, tmp_path):
    image = next(each for each in small_set.read("val").images if len(each.regions) in (2, 3, 4))
    first, second = explain([run, run / "last.safetensors"], image.path, tmp_path / "cam.png", grain_px=40)
    assert np.array_equal(first.window, second.window) and len(first.found)
    assert first.backbone.max() == first.head.max() == 1 and not np.allclose(first.backbone, first.head)
    assert min(image_size(tmp_path / "cam.png")) > 500


@pytest.mark.parametrize("name", ["rtdetr-r18", "retinanet"])
def test_grad_cam_runs_through_other_libraries_networks(name):
    torch.manual_seed(0)
    window = cv2.circle(np.full((64, 64, 3), 200, np.uint8), (30, 30), 15, (90, 20, 20), cv2.FILLED)
    for heat in grad_cam(make_network(2, Design(architecture=name)), window, 0.5):
        assert heat.shape == (64, 64) and heat.std() > 0


def test_compare_gives_the_same_figures_as_markdown_and_csv(run, run_scores, tmp_path):
    result = pollensynth("model", "compare", run, "yolo11n", "--size", 320, "--csv", tmp_path / "t.csv")
    assert result.returncode == 0, result.stderr
    trained, bare = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert float(trained["map"]) == pytest.approx(run_scores.leading.map, abs=1e-3)
    assert (bare["parameters"], bare["map"]) == ("2653632", "")
    assert float(bare["gflops"]) == pytest.approx(6.7 / 4, rel=0.05)
    lines = result.stdout.splitlines()
    assert f"| {float(trained['map']):.3f} |" in lines[2] and lines[3].startswith("| yolo11n | 2,653,632 |")
