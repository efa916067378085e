"""The model in the package, on the demo's grains, which it was not trained on, and on real ones."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import pollensynth as ps
from pollensynth.evaluation.validate import calibrate
from pollensynth.images import resize
from pollensynth.inference.run import ANY_POLLEN
from pollensynth.inference.scale import estimate_factor
from pollensynth.recipe import load_recipe
from pollensynth.sources.drawn import MORPHOLOGIES, draw_background, draw_grain
from pollensynth.training.config import load_config
from tests.command import pollensynth
from tests.counting.discs import table
from tests.shapes import save

GRAINS, CROP_PER_GRAIN = 12, 1.45


@pytest.fixture(scope="module")
def model():
    return ps.load("any-pollen")


def field(seed, zoom=1):
    """Its pixels, and the median width of the grains that were drawn."""
    rng, widths = np.random.default_rng(seed), []
    pixels = draw_background((800, 600), rng).astype(float)
    for y, x in np.ndindex(3, 4):
        grain = draw_grain(list(MORPHOLOGIES.values())[rng.choice([0, 1, 5, 7])], rng)
        widths.append(zoom * len(grain) / CROP_PER_GRAIN)
        top, left = np.multiply((y, x), 190) + rng.integers(20, 70, 2)
        pixels[top : top + len(grain), left : left + len(grain)] *= grain / np.median(grain[0], axis=0)
    size = round(800 * zoom), round(600 * zoom)
    return resize(pixels.clip(0, 255).astype(np.uint8), size), np.median(widths)


def test_it_is_small_and_has_seen_no_file():
    assert sum(path.stat().st_size for path in ANY_POLLEN.iterdir()) < 10e6
    card = json.loads((ANY_POLLEN / "run.json").read_text())
    assert (card["class_names"], card["locator"]["data"]["files"]) == (["pollen"], "")
    assert card["locator"]["training"]["config"]["steps"] == load_config("any-pollen").steps


def test_each_photo_of_a_folder_is_read_at_its_own_scale(tmp_path):
    zooms, widths = {"a": 1, "b": 1, "c": 0.25, "d": 3, "e": 8}, {}
    for seed, (name, zoom) in enumerate(zooms.items()):
        pixels, widths[name] = field(seed, zoom)
        save(tmp_path / "in" / f"{name}.jpg", pixels)
    result = pollensynth("count", "any-pollen", "in", "--out", "out", "--no-pictures", cwd=tmp_path)
    assert result.returncode == 0 and "grains of" in result.stdout, result.stderr
    grains = table(tmp_path / "out" / "grains.csv")
    for name, width in widths.items():
        sizes = [float(row["size_px"]) for row in grains if row["image"] == f"{name}.jpg"]
        assert len(sizes) == pytest.approx(GRAINS, abs=1), name
        assert np.median(sizes) == pytest.approx(width, rel=0.25)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sample_zoom", [None, 0.4, 2.5])
def test_a_few_grains_beside_a_scale_bar_give_their_scale(model, seed, sample_zoom):
    rng = np.random.default_rng(seed)
    pixels, widths = draw_background((2400, 1800), rng).astype(float), []
    for corner in (0, 0), (0, 1200), (900, 0), (900, 700):
        grain = draw_grain(list(MORPHOLOGIES.values())[rng.choice([0, 1, 5, 7])], rng)
        widths.append(len(grain) / CROP_PER_GRAIN)
        top, left = corner + rng.integers(100, 500, 2)
        pixels[top : top + len(grain), left : left + len(grain)] *= grain / np.median(grain[0], axis=0)
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    pen = ImageDraw.Draw(image)
    pen.text((1850, 1600), "500 um", "black", ImageFont.load_default(60))
    pen.rectangle((1700, 1680, 2250, 1698), "black")
    own = model.card.grain_px / np.median(widths)
    factor = estimate_factor(model.locator, [np.asarray(image)], sample_zoom and own * sample_zoom)
    assert 1 / 1.5 < factor / own < 1.5


@pytest.mark.parametrize("colour", [None, "black", "red", "white"])
def test_a_blank_slide_counts_0_whatever_is_written_on_it(model, colour):
    image = Image.fromarray(
        np.random.default_rng(0).normal((190, 180, 200), 2, (540, 640, 3)).astype(np.uint8)
    )
    if colour:
        pen = ImageDraw.Draw(image)
        pen.text((10, 10), "2026-08-09 x400", colour, ImageFont.load_default(48))
        pen.text((420, 440), "100 um", colour, ImageFont.load_default(48))
        pen.rectangle((400, 505, 600, 513), colour)
    assert len(model.predict(image)) == 0


def test_grey_grains_are_found(model):
    assert len(model.predict(Image.fromarray(field(0)[0]).convert("L"))) == pytest.approx(GRAINS, abs=1)


def test_val_scores_any_taxa_and_writes_nothing_into_the_package(small_set, tmp_path):
    before = {path: path.read_bytes() for path in ANY_POLLEN.rglob("*")}
    result = pollensynth("val", "any-pollen", "--data", small_set, "--grain-px", 40, "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["map50"] > 0.85, result.stderr
    with pytest.raises(ps.UserError, match="part of the package"):
        calibrate("any-pollen", ps.validate("any-pollen", small_set, grain_px=40))
    assert {path: path.read_bytes() for path in ANY_POLLEN.rglob("*")} == before


def test_a_users_own_run_of_that_name_comes_first(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run, "any-pollen")
    assert ps.load("any-pollen").class_names == ps.load(run).class_names


def test_a_default_training_does_not_forget_other_slides(small_set, tmp_path):
    config = load_config("cpu", ["steps=150", "check_images=2", "classifier=null"])
    run = ps.train(small_set, config, tmp_path / "run").folder
    other = ps.build_dataset(
        load_recipe("any-pollen", ["synthesis.images=44", "split.val=0.9", "seed=9"]), tmp_path / "other", 1
    )
    parent, heir = (
        ps.validate(each, other, grain_px=40, agnostic=True).map50 for each in ("any-pollen", run)
    )
    assert heir > 0.85 * parent > 0.6
    assert ps.load(run).class_names == list(small_set.roles) and not list(run.glob(".drawn*"))


@pytest.mark.parametrize("settings", [["edges=none"], ["any_pollen=false"]])
def test_another_network_starts_from_scratch(small_set, tmp_path, settings):
    config = load_config(
        "cpu", ["size=64", "batch=2", "steps=1", "check_images=1", "classifier=null", *settings]
    )
    assert ps.train(small_set, config, tmp_path).class_names == list(small_set.roles)


def test_real_rice_grains_are_found_with_no_scale_given(model, shared_data):
    """benchmarks/labs_points.csv marks them."""
    rows = [
        row
        for row in table(ANY_POLLEN.parents[2] / "benchmarks" / "labs_points.csv")
        if row["field"] == "Rice/17.jpg"
    ]
    points = np.vstack([np.loadtxt(row["points"].split(";")) for row in rows if row["mark"] != "ignore"])
    boxes = model.predict(shared_data / "Rice" / "17.jpg").boxes
    inside = ((boxes[:, None, :2] <= points) & (points <= boxes[:, None, 2:])).all(axis=2)
    assert inside.any(axis=0).mean() > 0.95 and inside.any(axis=1).mean() > 0.85
