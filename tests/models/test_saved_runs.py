"""Runs of format version 1 must open, and mean the same, in every later release."""

import json
import zlib

import numpy as np
import pytest
import torch

from pollensynth.models.hieraedgenet import HieraEdgeNet
from pollensynth.models.run import load_run, save_tensors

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


def by_name(name, shape):
    """Values that depend on a tensor's name and shape alone, so that a change to either shows."""
    waves = np.sin(zlib.crc32(name.encode()) % 1000 + np.arange(np.prod(shape)) ** 2 % 9973).reshape(shape)
    is_gain = name.endswith(("running_var", "norm.weight"))
    return torch.tensor(waves * (0.2 if len(shape) < 2 else 1.5 / np.prod(shape[1:]) ** 0.5) + is_gain)


def output_of(folder):
    weights = HieraEdgeNet(2).state_dict()
    save_tensors(
        folder / "model.safetensors", {k: by_name(k, v.shape).to(v.dtype) for k, v in weights.items()}
    )
    (folder / "run.json").write_text(json.dumps(CARD))
    with torch.no_grad():
        prediction = load_run(folder).network(
            (by_name("image", (12288,)) * 600 + 128).byte().view(1, 64, 64, 3)
        )
    return [float(part.std()) for logits in prediction[:2] for part in logits[0].split([64, 16, 4])]


def test_a_run_of_version_1_gives_the_same_output(tmp_path):
    assert output_of(tmp_path) == pytest.approx(OUTPUT, rel=1e-3)
