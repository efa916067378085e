"""Grains that are pasted with their surroundings. The colours of the pixels say what the labels must be."""

import json
from collections import Counter

import numpy as np
import pytest

import pollensynth as ps
from pollensynth.build import build, plan_build
from pollensynth.dataset.crops import read_crops
from pollensynth.images import read_rgb
from pollensynth.recipe import Recipe
from pollensynth.training.config import ClassifierConfig
from tests.shapes import PINK, SLIDE, blob, box_of, photograph, save

SIZE = (480, 360)
SYNTHESIS = {"images": 40, "size": 256, "grain_px": 32, "grains": (2, 6), "imbalance": 1}
REFLECTED = {"transmittance": (3, 2, 1.5), "slide": (60, 100, 140)}


def lab(folder, transmittance=PINK, slide=SLIDE, tubes=True, loosen=lambda rng: 2, boxed=12, tube_at=35):
    """Five photos of twelve grains, of which every other one is `germinated` and may have a tube."""
    coco = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 0, "name": "germinated"}, {"id": 1, "name": "plain"}],
    }
    rng = np.random.default_rng(0)
    for number in range(5):
        spots = rng.permutation([(x, y) for x in range(45, 480, 120) for y in (60, 180, 300)])
        spots += rng.integers(-12, 12, spots.shape)
        grains = [blob(SIZE, spot, 15) for spot in spots]
        attached = [blob(SIZE, spot + np.array([tube_at, 0]), 5, stretch=5) for spot in spots[::2]] * tubes
        shapes = [np.any([*grains, *attached], axis=0)]
        save(folder / f"{number}.png", photograph(shapes, transmittance, slide, number))
        coco["images"].append({"id": number, "file_name": f"{number}.png"})
        for index, (x0, y0, x1, y1) in enumerate(map(box_of, grains[:boxed])):
            margin = loosen(rng)
            bbox = [x0 - margin, y0 - margin, x1 - x0 + 2 * margin, y1 - y0 + 2 * margin]
            coco["annotations"].append({"image_id": number, "category_id": index % 2, "bbox": bbox})
    (folder / "boxes.json").write_text(json.dumps(coco))
    return [{"name": "lab", "format": "coco", "path": folder}]


@pytest.mark.parametrize(("light", "reason"), [({}, "its surroundings differ"), (REFLECTED, "surroundings")])
def test_a_tube_stays_with_its_grain_and_the_box_on_the_grain(tmp_path, light, reason):
    dataset = build(Recipe(sources=lab(tmp_path / "lab", **light), synthesis=SYNTHESIS), tmp_path / "set", 1)
    assert reason in " ".join(dataset.manifest["notes"])
    assert [row["in_patches"] for row in dataset.manifest["classes"].values()] == [30, 30]
    has_tube = {"germinated": [], "plain": []}
    for image in (each for each in dataset.read("train").images if each.synthetic):
        red_green = read_rgb(image.path)[..., :2].astype(int)
        shows = np.abs(red_green - np.median(red_green, axis=(0, 1))).max(axis=2) > 45
        for grain in image.grains:
            x0, y0, x1, y1 = grain.box_xyxy
            middle, size = ((x0 + x1) / 2, (y0 + y1) / 2), x1 - x0
            if min(middle) > 40 and max(middle) < 216:
                assert size == pytest.approx(32, rel=0.12)
                assert shows[blob((256, 256), middle, 0.36 * size)].mean() > 0.95
                ring = blob((256, 256), middle, 0.62 * size) & ~blob((256, 256), middle, 0.53 * size)
                has_tube[grain.label].append(shows[ring].sum() > 8)
    assert np.mean(has_tube["germinated"]) > 0.95
    assert np.mean(has_tube["plain"]) < 0.2


def test_a_class_that_shows_only_beyond_its_box_is_named(resnet18, tmp_path):
    sources, synthesis = lab(tmp_path / "lab", tube_at=44), SYNTHESIS | {"patches": True, "images": 12}
    dataset = build(Recipe(sources=sources, synthesis=synthesis), tmp_path / "set", 1)
    config = ClassifierConfig(stage="classifier", backbones=["resnet18.a1_in1k"], size=48, crops_per_class=10)
    naming = ps.train(dataset, config, tmp_path / "run").folder
    model = ps.load("any-pollen", ps.Stages(classifiers=naming))
    spots = [(x, y) for x in (70, 220, 370) for y in (100, 250)]
    tubes = [blob(SIZE, (x + 44, y), 5, stretch=5) for x, y in spots if y == 100]
    shapes = [np.any([*(blob(SIZE, spot, 15) for spot in spots), *tubes], axis=0)]
    save(photo := tmp_path / "new" / "1.png", photograph(shapes, PINK, SLIDE, 9))
    [sample] = ps.count(model, photo.parent, grain_px=34)
    found = model.predict(photo, grain_px=34)
    counted = [(grain.box_xyxy, grain.label) for grain in sample.frames[0].grains]
    for named in counted, list(zip(found.boxes, found.labels, strict=True)):
        labels = [
            [name for box, name in named if (box[0] < x < box[2]) & (box[1] < y < box[3])] for x, y in spots
        ]
        assert labels == [["germinated"], ["plain"]] * 3


def test_surroundings_are_no_cue_where_each_class_has_its_own_photos(tmp_path):
    sources = lab(tmp_path / "lab")
    coco = json.loads((file := tmp_path / "lab" / "boxes.json").read_text())
    coco["annotations"] = [each | {"category_id": each["image_id"] % 2} for each in coco["annotations"]]
    file.write_text(json.dumps(coco))
    synthesis = SYNTHESIS | {"patches": True, "images": 4}
    crops = read_crops(build(Recipe(sources=sources, synthesis=synthesis), tmp_path / "set", 1).root)
    assert {facts.has_surroundings for facts, _ in crops} == {False}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, None),
        (REFLECTED, "in reflected light"),
        ({"transmittance": (0.99, 0.99, 0.99), "slide": (9, 9, 9)}, "outlines were clear"),
        ({"loosen": lambda rng: int(rng.choice([0, 0, 9, 9, 18]))}, "would not fit"),
    ],
)
def test_outlines_are_used_only_where_they_are_safe(tmp_path, changes, reason):
    found = plan_build(Recipe(sources=lab(tmp_path, tubes=False, **changes), synthesis=SYNTHESIS), 1).found
    assert (len(found.kept) > 57, bool(found.patches)) == (True, bool(reason))
    assert reason in found.notes[0] if reason else not found.notes


def test_scenes_neither_change_the_split_nor_drown_the_photos(tmp_path):
    sources = lab(tmp_path, tubes=False)
    alone, default = (plan_build(Recipe(sources=sources, synthesis={"images": n}), 1) for n in (0, 2000))
    assert alone.assignment.splits == default.assignment.splits
    uses = Counter(
        each.pixels for scene in default.scenes if scene.split == "train" for each in scene.cutouts
    )
    assert set(uses.values()) == {12}
    assert len(default.scenes) < 60


def test_grains_with_no_box_are_pointed_out(tmp_path):
    found = plan_build(Recipe(sources=lab(tmp_path, tubes=False, boxed=8), synthesis=SYNTHESIS), 1).found
    assert "beside its 40 boxes, 20 things look like grains" in found.notes[-1]


def test_photos_with_no_box_are_pointed_out(tmp_path):
    sources = lab(tmp_path, tubes=False)
    coco = json.loads((tmp_path / "boxes.json").read_bytes())
    coco["annotations"] = [each for each in coco["annotations"] if each["image_id"] < 3]
    (tmp_path / "boxes.json").write_text(json.dumps(coco))
    (note,) = plan_build(Recipe(sources=sources, synthesis={"images": 0}), 1).found.notes
    assert "2 of its 5 photos have no box, such as 3.png" in note


def test_a_photo_of_another_magnification_is_pointed_out(tmp_path):
    sources = lab(tmp_path, tubes=False)
    coco = json.loads((tmp_path / "boxes.json").read_bytes())
    save(tmp_path / "2.png", read_rgb(tmp_path / "2.png").repeat(2, axis=0).repeat(2, axis=1))
    for each in coco["annotations"]:
        each["bbox"] = [value * (2 if each["image_id"] == 2 else 1) for value in each["bbox"]]
    (tmp_path / "boxes.json").write_text(json.dumps(coco))
    (note,) = plan_build(Recipe(sources=sources, synthesis={"images": 0}), 1).found.notes
    assert "times as large in 2.png" in note


def test_ten_maize_photos_keep_their_grains(tmp_path, shared_data):
    coco = json.loads((shared_data / "Maize" / "annotations.json").read_bytes())
    coco["images"] = coco["images"][::34]
    ids = {image["id"] for image in coco["images"]}
    coco["annotations"] = [each for each in coco["annotations"] if each["image_id"] in ids]
    for image in coco["images"]:
        (tmp_path / image["file_name"]).write_bytes((shared_data / "Maize" / image["file_name"]).read_bytes())
    (tmp_path / "boxes.json").write_text(json.dumps(coco))
    found = plan_build(Recipe(sources=[{"format": "coco", "path": tmp_path}]), 1).found
    assert len(found.kept) >= 0.85 * len(coco["annotations"])
    assert {grain.facts.light for grain in found.kept} == {"reflected"}
