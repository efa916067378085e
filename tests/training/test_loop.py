"""Resuming, several processes and early stopping, on trainings of a few steps."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file
from tensorboardX.proto.event_pb2 import Event

from pollensynth.errors import UserError
from pollensynth.inference.policy import Thresholds
from pollensynth.inference.run import open_run
from pollensynth.models.hieraedgenet import HieraEdgeNet
from pollensynth.training import loop
from pollensynth.training.checks import Check, Checker
from pollensynth.training.learner import Learner
from pollensynth.training.processes import Processes
from pollensynth.training.run_folder import locked
from pollensynth.training.train import train
from pollensynth.training.windows import PADDING, Batch
from tests.command import command_after, pollensynth
from tests.training.configs import TINY, tiny

KILLED_AT_STEP_27 = """
import psutil
from pollensynth.training.learner import Learner

step = Learner.step
Learner.step = lambda self, *rest: step(self, *rest) if self.average.updates < 26 else psutil.Process().kill()
"""


def config_file(folder, **changes):
    (folder / "tiny.yaml").write_text(yaml.safe_dump(TINY | changes))
    return folder / "tiny.yaml"


def losses(folder):
    rows = csv.DictReader((folder / "metrics.csv").read_text().splitlines())
    return [(row["step"], row["ciou"], row["classes"]) for row in rows]


def interrupt_at(monkeypatch, call):
    step, calls = Learner.step, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == call:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(Learner, "step", interrupted)


def test_a_killed_run_resumes_to_the_same_weights(small_set, tmp_path):
    config = config_file(tmp_path, steps=30, frozen_norms=0.7)
    folder = tmp_path / "runs" / "small-1"
    whole = train(small_set.root, config, tmp_path / "whole", seed=3).folder
    arguments = ["train", small_set.root, "--config", config, "--seed", "3"]
    assert subprocess.run([*command_after(KILLED_AT_STEP_27), *arguments], cwd=tmp_path).returncode != 0
    assert not (folder / "run.json").exists()

    result = pollensynth("train", "--resume", cwd=tmp_path)
    assert "Resuming from step 25." in result.stderr
    assert tmp_path / result.stdout.strip() == folder
    assert (folder / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()
    assert losses(folder) == losses(whole)


def test_resuming_works_before_the_first_checkpoint_and_after_the_end(small_set, tmp_path, monkeypatch):
    interrupt_at(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        train(small_set.root, tiny(steps=3), tmp_path, resume=True)
    with pytest.raises(UserError, match="Add `resume`"):
        train(small_set.root, tiny(steps=3), tmp_path)
    with pytest.raises(UserError, match="another seed"):
        train(out=tmp_path, seed=7, resume=True)
    with locked(tmp_path), pytest.raises(UserError, match="another process"):
        train(out=tmp_path, resume=True)
    assert train(out=tmp_path, resume=True).card.locator.training["steps"] == 3
    written = (tmp_path / "model.safetensors").stat().st_mtime_ns
    train(out=tmp_path, resume=True)
    assert (tmp_path / "model.safetensors").stat().st_mtime_ns == written


def test_a_run_does_not_resume_on_a_rebuilt_set_or_a_cut_checkpoint(small_set, tmp_path, monkeypatch):
    root, folder = shutil.copytree(small_set.root, tmp_path / "set"), tmp_path / "run"
    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        train(root, tiny(steps=4, check_every=2), folder)
    labels = root / "annotations" / "instances_train.json"
    labels.write_bytes(labels.read_bytes() + b"\n")
    with pytest.raises(UserError, match="rebuilt"):
        train(out=folder, resume=True)
    labels.write_bytes(labels.read_bytes()[:-1])
    os.truncate(folder / loop.CHECKPOINT, 1000)
    with pytest.raises(UserError, match="damaged"):
        train(out=folder, resume=True)


def test_two_processes_learn_what_one_does_by_accumulating(small_set, tmp_path):
    settings = {"steps": 3, "precision": "float32", "frozen_norms": 0, "learning_rate": 1e-4}
    alone = train(small_set.root, tiny(accumulate=2, **settings), tmp_path / "one")
    half = train(small_set.root, tiny(**settings), tmp_path / "half")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    launcher = Path(__file__).parents[2] / "train" / "launch.sh"
    result = subprocess.run(
        [launcher, tmp_path / "two", small_set.root, "--config", config_file(tmp_path, **settings)],
        env=os.environ | {"PROCESSES": "2", "PORT": str(port), "PATH": path, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert result.stdout == f"{tmp_path / 'two'}\n", result.stderr
    together = load_file(tmp_path / "two" / "model.safetensors")

    def distance(run):
        return sum(
            float((together[name] - own.detach()).norm())
            for name, own in open_run(run).network().named_parameters()
        )

    assert distance(alone) < 0.1 * distance(half)


def test_a_stalled_training_winds_down_and_keeps_its_best_weights(small_set, tmp_path, monkeypatch):
    seen = {}

    def check(_, network, step):
        seen[step] = network.head.box_branches[0][-1].weight.detach().clone()
        return Check(step=step, fitness=0.5 / step, thresholds=Thresholds(named=step / 100), metrics={})

    monkeypatch.setattr(Checker, "check", check)
    run = train(small_set.root, tiny(steps=1000, check_every=5, patience=3), tmp_path)
    assert list(seen)[:4] == [5, 10, 15, 20]
    assert run.card.locator.training["steps"] in (22, 23)
    assert (run.card.locator.training["best_step"], run.card.thresholds.named) == (5, 0.05)
    for name, step in ("model", 5), ("last", max(seen)):
        assert torch.equal(
            load_file(tmp_path / f"{name}.safetensors")["head.box_branches.0.2.weight"], seen[step]
        )


def test_tensorboard_holds_the_tables_values(small_set, tmp_path):
    train(small_set.root, tiny(steps=2), tmp_path)
    [file] = (tmp_path / "tensorboard").iterdir()
    content, values = file.read_bytes(), {}
    while content:  # records of a length, a checksum, an event and a checksum
        length = int.from_bytes(content[:8], "little")
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        values |= {(event.step, value.tag): value.simple_value for value in event.summary.value}
    assert values[2, "train/ciou"] == pytest.approx(float(losses(tmp_path)[0][1]))


def test_a_recipe_is_built_inside_the_run(tmp_path):
    recipe = yaml.safe_load((Path(__file__).parents[2] / "recipes" / "demo.yaml").read_text())
    recipe["synthesis"] = {"images": 10, "size": 128, "grain_px": 32, "grains": [2, 5], "imbalance": 1}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    run = train(tmp_path / "recipe.yaml", tiny(epochs=2), tmp_path / "run")
    assert run.card.data.path == tmp_path / "run" / "set"
    assert run.card.locator.training["steps"] == 2 * 4  # eight scenes of 64 px, in batches of two


@pytest.mark.parametrize("new_place", ["renamed", "elsewhere/set"])
def test_a_run_resumes_on_a_set_that_has_moved(small_set, tmp_path, monkeypatch, new_place):
    root, folder = shutil.copytree(small_set.root, tmp_path / "set"), tmp_path / "run"
    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        train(root, tiny(steps=4, check_every=2), folder)
    os.renames(root, moved := tmp_path / new_place)
    if new_place != "renamed":
        with pytest.raises(UserError, match="NEW_PLACE"):
            train(out=folder, resume=True)
    run = train(None if new_place == "renamed" else moved, out=folder, resume=True)
    assert (run.card.data.path, run.card.locator.training["steps"]) == (moved, 4)


def test_an_unfinished_run_of_version_1_resumes(small_set, tmp_path, monkeypatch):
    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        train(small_set.root, tiny(steps=4, check_every=2), tmp_path)
    config = TINY | {"steps": 4, "check_every": 2, "repeat_below": 0.0, "architecture": "hieraedgenet-n"}
    saved = {"data": str(small_set.root), "config": config, "steps": None, "minutes": None, "seed": 0}
    (tmp_path / "unfinished.json").write_text(json.dumps(saved | {"parent": None}))
    assert train(out=tmp_path, resume=True).card.locator.training["steps"] == 4


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("rows", [0, 2])
def test_a_batch_with_no_grain_trains_in_every_precision(precision, rows):
    torch.manual_seed(0)
    learner = Learner(HieraEdgeNet(3), tiny(steps=1, precision=precision), Processes(torch.device("cpu")))
    pixels = torch.randint(0, 256, (2, 64, 64, 3), dtype=torch.uint8)
    batch = Batch(pixels, torch.zeros(2, rows, 4), torch.full((2, rows), PADDING))
    first, _, third = (learner.step([batch], 0.01) for _ in range(3))
    assert 0 < third.sum() < first.sum()
    assert all(tensor.isfinite().all() for tensor in learner.state().values())
