"""What any-pollen sees in photos that a build has no boxes for. grains/model_labels.py makes them labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pollensynth.images import read_rgb
from pollensynth.inference.model import load
from pollensynth.inference.run import ANY_POLLEN
from pollensynth.inference.scale import choose_scale


def find_candidates(
    photos: Sequence[Path], sample: Sequence[Path], grain_px: float | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each photo's boxes, weak ones too, and their objectness over the model's threshold.

    With no `grain_px`, a photo takes the scale of the `sample` unless it clearly has another.
    """
    model = load(ANY_POLLEN)
    scale = choose_scale(
        model.card, model.locator, sample[0].parent, lambda: list(map(read_rgb, sample)), grain_px=grain_px
    )
    detected = model.detect(read_rgb, photos, scale.factor, weak=True, usual=None if grain_px else scale)
    return ((found.boxes, found.objectness / model.policy.thresholds.grain) for _, found in detected)
