from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pollensynth.training.config import TrainConfig
from pollensynth.training.examples import CROWD, Example
from pollensynth.training.sampling import grain_weights, repeat_factors


def examples(*images, real=()):
    items = [
        Example(Path(), (1, 1), np.zeros(0), np.array(own, int), i not in real)
        for i, own in enumerate(images)
    ]
    return SimpleNamespace(
        items=items, class_images=np.array([sum(k in own for own in images) for k in (0, 1)])
    )


def test_an_image_is_repeated_for_its_rarest_class():
    factors = repeat_factors(examples([0, 1, 1], [], *[[0]] * 98), 0.09)
    assert factors == pytest.approx([3] + [1] * 99)


def test_full_balance_gives_every_class_the_same_share_and_crowds_none():
    weights = grain_weights(examples([0, 0, 0, CROWD], [1]), TrainConfig(steps=1, balance=1))
    assert weights == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0, 1])


def test_real_grains_gain_within_their_class_only():
    weights = grain_weights(
        examples([0], [0, 1, 1], real=[0]), TrainConfig(steps=1, balance=0, real_weight=3)
    )
    assert weights == pytest.approx([1.5, 0.5, 1, 1])
