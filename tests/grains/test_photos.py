import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

from pollensynth.boxes import as_boxes, box_iou
from pollensynth.build import plan_build
from pollensynth.grains.clutter import find_clutter
from pollensynth.grains.illumination import boxed_lighting
from pollensynth.grains.shapes import resize_mask
from pollensynth.recipe import Recipe
from pollensynth.synthesis.backgrounds import clean_background
from tests.shapes import PINK, SLIDE, blob, box_of, photograph, save

SIZE = (900, 700)
GRAINS = [
    blob(SIZE, centre, 30)
    for centre in [(100, 100), (300, 120), (359, 120), (600, 500), (700, 200), (150, 560)]
]
SPECK = blob(SIZE, (450, 350), 4, stretch=4)
STAINS = pytest.mark.parametrize(
    "stain", [PINK, (0.5, 0.7, 0.95), (0.8, 0.8, 0.8)], ids=["pink", "blue", "grey"]
)


@STAINS
def test_an_unboxed_grain_is_a_hole_and_a_speck_is_debris(stain):
    photo, boxes = photograph([*GRAINS, SPECK], stain), as_boxes([box_of(grain) for grain in GRAINS[:-1]])
    clutter = find_clutter(photo, boxed_lighting(photo, boxes, 60), boxes, 60)
    holes = resize_mask(clutter.holes, SIZE)
    assert all(holes[grain].all() for grain in GRAINS)
    assert holes.mean() < 0.1
    assert len(clutter.debris) == 1
    assert box_iou(clutter.debris, as_boxes(box_of(SPECK))) > 0.4


def harvested(folder):
    return plan_build(Recipe(sources=[{"format": "fields", "path": folder}]), workers=1).found


def test_fields_keep_every_form_of_a_taxon_and_leave_none_in_the_background(tmp_path):
    dark, pale = photograph([*GRAINS[:4], SPECK], (0.3, 0.2, 0.3)), photograph(GRAINS[4:], (0.97, 0.93, 0.7))
    save(tmp_path / "Betula" / "slide.png", np.where(sum(GRAINS[4:])[..., None], pale, dark))
    found = harvested(tmp_path)
    assert [(photo.joins_set, photo.model_labelled) for photo in found.readable] == [(True, True)]
    assert [cutout.label for cutout in found.kept] == ["Betula"] * len(GRAINS)
    boxes = as_boxes([cutout.facts.box_xyxy for cutout in found.kept])
    assert (box_iou(boxes, as_boxes([box_of(grain) for grain in GRAINS])).max(axis=0) > 0.6).all()
    background = clean_background(found.backgrounds[0], 1, 640).pixels
    for grain in GRAINS:
        assert np.abs(background[grain].astype(int) - SLIDE).max() < 12
        assert background[grain].std(axis=0).min() > 0.7, "the patch is smoother than the slide"


@pytest.mark.parametrize(("format", "pieces"), [("markers", 1), ("debris", 0)])
def test_unlabelled_debris_is_left_out_only_where_debris_is_a_class(tmp_path, format, pieces):
    save(tmp_path / "Betula" / "slide.png", photograph([*GRAINS, SPECK], PINK))
    save(tmp_path / "spores" / "1.png", photograph([blob((90, 90), (45, 45), 28)], PINK))
    sources = [
        {"format": "fields", "path": tmp_path / "Betula"},
        {"format": format, "path": tmp_path / "spores", "label": "spore"},
    ]
    assert len(plan_build(Recipe(sources=sources), workers=1).found.debris) == pieces


def test_a_crowded_dark_field_is_not_taken_for_a_black_surround(tmp_path):
    grains = [blob((450, 350), (x, y), 30) for x in range(60, 420, 110) for y in range(60, 320, 110)]
    save(tmp_path / "Betula" / "slide.png", photograph(grains, (15, 13, 9), slide=(10, 10, 14)))
    found = harvested(tmp_path)
    assert [cutout.facts.light for cutout in found.kept] == ["dark-field"] * len(grains)
    assert clean_background(found.backgrounds[0], 1, 640).pixels.max() < 30


def test_a_heap_of_black_grains_at_the_border_is_no_black_surround():
    grains = [blob((500, 400), (x, y), 30) for x in range(25, 200, 52) for y in range(100, 260, 52)]
    photo, boxes = photograph(grains, (0.03, 0.03, 0.03)), as_boxes([box_of(grain) for grain in grains])
    lighting = boxed_lighting(photo, boxes, 60)
    assert lighting.lit.all()
    assert resize_mask(find_clutter(photo, lighting, boxes, 60).holes, (500, 400))[sum(grains) > 0].all()


def test_real_rice_is_found_pale_or_dark_and_erased(tmp_path, shared_data):
    shutil.copy(shared_data / "Rice" / "17.jpg", tmp_path)
    found, table = harvested(tmp_path), Path(__file__).parents[2] / "benchmarks" / "labs_points.csv"
    boxes, kept = found.readable[0].grain_boxes, as_boxes([each.facts.box_xyxy for each in found.kept])
    background = clean_background(found.backgrounds[0], 0.5, 64).pixels
    for row in csv.DictReader(table.read_text("utf-8").splitlines()):
        if row["field"] == "Rice/17.jpg" and row["mark"] != "ignore":
            points = np.loadtxt(row["points"].split(";"), int)
            for some, least in (boxes, 0.95), (kept, 0.75):
                inside = (some[:, None, :2] <= points) & (points <= some[:, None, 2:])
                assert inside.all(axis=2).any(axis=0).mean() >= least
            assert background[points[:, 1] // 2, points[:, 0] // 2].min() > 230
