"""Burnt-in letters are no grains, and grains of the same colours are no letters."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from pollensynth.formats.annotations import boxes_of
from pollensynth.formats.coco import read_coco
from pollensynth.images import decode_jpeg, encode_jpeg, read_rgb
from pollensynth.inference.lettering import are_letters


def slide(colour):
    return (np.random.default_rng(0).normal(0, 2, (200, 200, 3)) + colour).clip(0, 255).astype(np.uint8)


def saved(pixels):
    return decode_jpeg(np.frombuffer(encode_jpeg(np.asarray(pixels), 90), np.uint8))


@pytest.mark.parametrize("colour", ["white", "red", "lime", "blue"])
@pytest.mark.parametrize("size", [40, 64])
@pytest.mark.parametrize("letter", "0O68")
def test_a_round_letter_is_known(colour, size, letter):
    image, font = Image.fromarray(slide((165, 162, 168))), ImageFont.load_default(size)
    pen = ImageDraw.Draw(image)
    pen.text((30, 40), f"4{letter}0", colour, font)
    box = pen.textbbox((30 + font.getlength("4"), 40), letter, font)
    assert are_letters(saved(image), np.add([box], [-2.0, -2, 2, 2])).all()


@pytest.mark.parametrize(
    ("grain", "background"),
    [
        ((255, 255, 255), 10),
        ((20, 255, 20), 5),
        ((230, 20, 140), 170),
        ((0, 0, 0), 255),
        ((250, 240, 0), 255),
    ],
)
@pytest.mark.parametrize("axes", [(24, 24), (30, 12)])
def test_a_glowing_stained_or_opaque_grain_is_none(grain, background, axes):
    pixels = cv2.ellipse(slide(background), (100, 100), axes, 45, 0, 360, grain, -1)
    assert not are_letters(saved(pixels), np.array([[76.0, 76, 124, 124], [71, 71, 129, 129]])).any()


def test_no_real_grain_in_glare_is_one(shared_data):
    photos = read_coco(shared_data / "Maize" / "annotations.json").images
    verdicts = np.concatenate([are_letters(read_rgb(each.path), boxes_of(each.grains)) for each in photos])
    assert len(verdicts) > 3000 and not verdicts.any()
