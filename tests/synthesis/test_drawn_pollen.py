from dataclasses import replace
from typing import get_args

import cv2
import numpy as np
import pytest

from pollensynth.synthesis.drawn_forms import FORMS, random_morphology
from pollensynth.synthesis.drawn_pollen import draw_grain
from pollensynth.synthesis.drawn_taxa import Lighting, random_taxon

each_lighting = pytest.mark.parametrize("lighting", get_args(Lighting))


def grains(lighting, count, seed=0):
    rng = np.random.default_rng(seed)
    for size in np.geomspace(14, 130, count):
        yield size, draw_grain(random_taxon(lighting, rng), size, rng)


def change(grain, ground):
    """How far the grain takes each pixel from an even ground, in the channel where that is most."""
    light = 0 if grain.light is None else grain.light
    return np.abs(ground * grain.transmittance + light - ground).max(axis=2)


def border(patch):
    return np.concatenate([patch[0], patch[-1], patch[:, 0], patch[:, -1]])


@each_lighting
def test_a_patch_is_sound_and_leaves_no_seam(lighting):
    for _, grain in grains(lighting, 80):
        for patch in (grain.transmittance, grain.light):
            if patch is not None:
                assert patch.dtype == np.float32 and patch.shape == (*grain.mask.shape, 3)
                assert np.isfinite(patch).all() and patch.min() >= 0
        assert grain.mask.dtype == np.uint8 and grain.mask.max() == 1
        assert not border(grain.mask).any()
        assert not border(change(grain, 0.5)).any()


@each_lighting
def test_a_grain_has_the_size_that_was_asked(lighting):
    for size, grain in grains(lighting, 80):
        _, _, width, height = cv2.boundingRect(grain.mask)
        assert 0.8 * size - 1 <= np.sqrt(width * height) <= size + 2


@each_lighting
def test_every_grain_can_be_seen(lighting):
    ground = {"bright-field": 0.8, "reflected": 0.4}.get(lighting, 0.03)
    for _, grain in grains(lighting, 80):
        assert np.percentile(change(grain, ground)[grain.mask == 1], 90) > 0.03


@pytest.mark.parametrize("form", FORMS)
def test_the_masks_box_fits_what_is_drawn(form):
    rng = np.random.default_rng(1)
    for size in (20, 50, 110):
        taxon = replace(
            random_taxon("bright-field", rng),
            look="stained",
            morphology=random_morphology(form, rng),
            colour=np.ones(3),
            refraction=0,
            obliquity=0,
            oily_share=0,
            sterile_share=0,
            defocused_share=0,
            germinated_share=0,
        )
        grain = draw_grain(taxon, size, rng)
        seen = (change(grain, 1) > 0.25).astype(np.uint8)
        assert cv2.boundingRect(grain.mask) == pytest.approx(cv2.boundingRect(seen), abs=2)


@each_lighting
def test_a_seed_repeats_and_another_differs(lighting):
    first, again, other = (
        [change(grain, 0.5) for _, grain in grains(lighting, 8, seed)] for seed in (1, 1, 2)
    )
    assert all(map(np.array_equal, first, again))
    assert not any(map(np.array_equal, first, other))
