import numpy as np
import pytest
from PIL import Image

from pollensynth.dataset import sheets
from pollensynth.dataset.thumbnails import Thumbnail
from pollensynth.errors import UserError
from pollensynth.preview import preview
from pollensynth.recipe import load_recipe


@pytest.fixture
def recipe():
    return load_recipe("demo", ["synthesis={images: 20, size: 256, grain_px: 40}"])


def test_a_second_preview_replaces_only_its_own_sheets(recipe, tmp_path):
    out = tmp_path / "look"
    first = preview(recipe, out, workers=1)
    assert {"cutouts-01.jpg", "scenes-01.jpg"} <= {path.name for path in first}
    assert sorted(tmp_path.rglob("[!.]*")) == sorted([out, *first])
    for path in first:
        red, green, blue = np.asarray(Image.open(path), int).transpose(2, 0, 1)
        outlined = (red - green > 120) if "rejected" in path.name else (green - red > 120) & (green > blue)
        assert outlined.sum() > 100
    liked = (out / "scenes-01.jpg").rename(out / "liked.jpg").read_bytes()
    (out / "scenes-01.jpg").write_text("mine")
    assert preview(recipe, out, workers=1) == first
    assert (out / "liked.jpg").read_bytes() == liked
    assert (out / "scenes-01-kept.jpg").read_text() == "mine"


def test_other_folders_are_refused(recipe, small_set, tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "scenes-01.jpg")
    for folder in tmp_path, small_set.root:
        with pytest.raises(UserError, match="not an earlier preview"):
            preview(recipe, folder)
    assert Image.open(tmp_path / "scenes-01.jpg").size == (9, 9)


def test_no_thumbnail_is_lost_between_pages(tmp_path):
    black = Thumbnail(np.zeros((300, 300, 3), np.uint8), "a long name " * 30, "origin")
    names = sheets.write_sheets(tmp_path, "many", {"Açaí": [black] * 33, "none": [], "b": [black]}, 300)
    dark = sum((np.asarray(Image.open(tmp_path / name).convert("L")) < 128).sum() for name in names)
    assert (len(names), round(dark / 300**2)) == (2, 34)
