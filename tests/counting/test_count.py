import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from pycocotools.coco import COCO

from pollensynth.build import build
from pollensynth.counting.count import count
from pollensynth.counting.planes import merge_planes, one_box_each
from pollensynth.counting.quantities import Sampling
from pollensynth.counting.scan import SEAM_SLACK
from pollensynth.errors import UserError
from pollensynth.inference.detections import Detections
from pollensynth.recipe import Recipe
from tests.counting.discs import CLASSES, counts, discs, table, write_slide
from tests.shapes import save

RED, BLUE = CLASSES[:2]


def test_grains_count_once_wherever_they_lie_on_seams_and_corners(counter, tmp_path):
    # A pitch of 61 px walks the grains across every tile seam, and the offsets across the blocks' too.
    for offset in range(0, 61, 4):
        places = [(x + offset, y + offset) for x in range(20, 520, 61) for y in range(20, 520, 61)]
        save(tmp_path / "in" / f"{offset}" / "a.png", discs((600, 600), *((*xy, "red") for xy in places)))
    samples = counter(tmp_path / "in", um_per_px=0.5, pictures=False)
    assert [counts(sample) for sample in samples] == [{RED: 81}] * 16
    assert [sample.name for sample in samples] == [str(offset) for offset in range(0, 61, 4)]


def test_a_touching_pair_counts_twice_across_a_seam(counter, tmp_path):
    for x in range(250, 330, 5):
        save(tmp_path / "in" / f"{x}.png", discs((600, 600), (x, x, "red"), (x + 26, x + 8, "blue")))
    assert counts(counter(tmp_path / "in", um_per_px=0.5)[0]) == {RED: 16, BLUE: 16}


def test_fields_that_adjoin_count_a_shared_grain_once(counter, tmp_path):
    grains = [(300 + shift, 30 + 40 * row, "red") for row, shift in enumerate([-13, -9, -5, -3, 3, 5, 9, 13])]
    for name, half in zip("ab", np.hsplit(discs((600, 400), *grains), 2), strict=True):
        save(tmp_path / name / "field.png", half)
    assert [counts(sample) for sample in counter(tmp_path, um_per_px=0.5)] == [{RED: 4}, {RED: 4}]


def test_the_black_surround_is_not_area_read_but_dark_dirt_and_a_dark_field_are(counter, tmp_path):
    pixels = discs((900, 700), (450, 350, "red"))
    pixels *= cv2.circle(np.zeros_like(pixels), (450, 350), 330, (1, 1, 1), cv2.FILLED)
    cv2.circle(pixels, (300, 300), 30, (0, 0, 0), cv2.FILLED)
    save(tmp_path / "bright" / "a.png", pixels)
    save(tmp_path / "dark" / "a.png", discs((900, 700), (450, 350, "red"), slide=8))
    bright, dark = counter(tmp_path, um_per_px=0.5)
    assert bright.area_mm2 == pytest.approx(np.pi * 0.165**2, rel=0.04)
    assert dark.area_mm2 == pytest.approx(0.45 * 0.35)
    assert counts(bright) == counts(dark) == {RED: 1}


@pytest.mark.parametrize("form", ["pages", "deep pages", "tiled pages", "names", "pattern"])
def test_a_grain_counts_once_across_planes(counter, tmp_path, form):
    planes = [
        discs((400, 300), (100, 100, "red")),
        discs((400, 300), (102, 99, "red"), (131, 100, "blue"), radius=17),
        discs((400, 300), (130, 101, "blue"), (300, 200, "red")),
    ]
    (folder := tmp_path / "in").mkdir()
    if "pages" in form:
        stack = np.array(planes) * np.uint16(257) if "deep" in form else np.array(planes)
        tifffile.imwrite(
            folder / "a.tif", stack, photometric="rgb", tile=(64, 64) if "tiled" in form else None
        )
    else:
        for number, plane in zip((2, 9, 10), planes, strict=True):
            save(folder / (f"a_Z{number}.png" if form == "names" else f"a focus{number}.png"), plane)
    [sample] = counter(folder, um_per_px=0.5, **({"stack": r"focus\d+"} if form == "pattern" else {}))
    assert counts(sample) == {RED: 2, BLUE: 1}
    assert sample.area_mm2 == pytest.approx(0.2 * 0.15)
    assert [row["plane"] for row in table(tmp_path / "out" / "grains.csv") if row["x"] == "300.5"] == ["3"]


def test_a_slide_is_read_at_its_own_scale_and_only_where_it_was_scanned(counter, engine, tmp_path):
    places = [(150, 170), (1199, 601), (1500, 1000)]
    pixels = discs((2400, 1200), *((*xy, "red") for xy in places), radius=30)
    pixels[:, 1800:] = 0
    slide = write_slide(tmp_path / "s.tif", pixels, 0.25)
    [sample] = counter(slide)
    rows, skipping = table(tmp_path / "out" / "grains.csv"), engine.tiles
    np.testing.assert_allclose(sorted((float(row["x"]), float(row["y"])) for row in rows), places, atol=2)
    assert [float(row["size_um"]) for row in rows] == pytest.approx([15] * 3, abs=0.6)
    assert (sample.name, sample.scale_from) == ("s.tif", "the metadata")
    assert sample.area_mm2 == pytest.approx(0.45 * 0.3, rel=0.01)
    crop = np.asarray(Image.open(tmp_path / "out" / "crops" / RED / "000001.jpg"))
    assert crop.shape[0] == pytest.approx(72, abs=3)
    assert crop[36, 36].tolist() == pytest.approx([180, 20, 20], abs=5)

    assert counts(counter(slide, skip_blank=False)[0]) == counts(sample)
    assert engine.tiles - skipping > 4 * skipping


def test_a_killed_slide_resumes(counter, engine, tmp_path, monkeypatch):
    grains = [(x, y, "red") for x in range(50, 1200, 100) for y in (50, 250)]
    slide = write_slide(tmp_path / "s.tif", discs((1200, 300), *grains))
    counter(slide)
    whole, expected = engine.tiles, (tmp_path / "out" / "grains.csv").read_bytes()
    shutil.rmtree(tmp_path / "out")
    forward = type(engine).__call__

    def killed(self, tiles):
        if self.tiles > 1.6 * whole:
            raise KeyboardInterrupt
        return forward(self, tiles)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(engine), "__call__", killed)
        counter(slide)
    assert not (tmp_path / "out").exists()
    engine.tiles = 0
    counter(slide)
    assert 0 < engine.tiles <= 0.55 * whole
    assert (tmp_path / "out" / "grains.csv").read_bytes() == expected


def test_bad_files_are_named_and_do_not_stop_a_batch(counter, tmp_path):
    folder = tmp_path / "in"
    save(folder / "good.png", discs((200, 200), (99, 99, "red")))
    (folder / "cut.png").write_bytes((folder / "good.png").read_bytes()[:300])
    for name in "empty.jpg", "scan.czi", "broken.svs":
        (folder / name).touch()
    (folder / "broken.tif").write_bytes(b"II*\0\xff\xff\0\0")
    tifffile.imwrite(
        folder / "channels.tif", np.zeros((2, 99, 99), np.uint8), imagej=True, metadata={"axes": "CYX"}
    )
    photos, slide = counter(folder, folder / "good.png", um_per_px=0.5)
    assert (counts(photos), photos.fault, photos.area_mm2) == ({RED: 1}, None, pytest.approx(0.01))
    assert "broken.svs" in slide.fault
    listed = {row["file"].rpartition("/")[2] for row in table(tmp_path / "out" / "problems.csv")}
    assert listed >= {path.name for path in folder.iterdir()} - {"good.png"}
    assert {row["images_skipped"] for row in table(tmp_path / "out" / "summary.csv")} == {"5"}


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}},
        {"ome": True, "metadata": {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm"}},
        {"resolution": (101_600, 101_600), "resolutionunit": "INCH"},
    ],
)
def test_a_photos_scale_comes_from_its_metadata(counter, tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", discs((400, 400), (200, 200, "red"), radius=30), **options)
    assert counter(tmp_path / "a.tif")[0].frames[0].scale.factor == pytest.approx(0.5)


def test_with_no_scale_and_no_grain_it_asks(counter, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", discs((400, 400)), resolution=(300, 300), resolutionunit="INCH")
    with pytest.raises(UserError, match=r"cannot be estimated.*`um_per_px`"):
        counter(tmp_path / "a.tif")
    with pytest.raises(UserError, match="states no scale"):
        counter(tmp_path / "a.tif", grain_px=30, sampling=Sampling("durham"))
    with pytest.raises(UserError, match="Check `um_per_px`"):
        counter(tmp_path / "a.tif", um_per_px=250)
    assert not (tmp_path / "out").exists()
    assert counter(tmp_path / "a.tif", um_per_px=0.5)[0].pollen_sum == 0
    assert [row["count"] for row in table(tmp_path / "out" / "summary.csv")] == ["0"]


@pytest.fixture
def mixed(tmp_path):
    colours = ["red"] * 3 + ["blue", "teal", "green", "green", "yellow"]
    save(
        tmp_path / "@site <i>" / "a.png",
        discs((800, 200), *((50 + 90 * i, 99, c) for i, c in enumerate(colours))),
    )
    return tmp_path / "@site <i>"


def test_the_summary_leaves_markers_and_debris_out_of_the_sum(counter, mixed, tmp_path):
    counter(mixed, um_per_px=0.5, sampling=Sampling("lycopodium", markers_added=1000, sample_size=2))
    rows = table(tmp_path / "out" / "summary.csv")
    assert [(row["class"], row["count"], row["percent"], row["concentration"]) for row in rows] == [
        (RED, "3", "60.0", "750.0"),
        (f"'{BLUE}", "1", "20.0", "250.0"),
        ("unknown", "1", "20.0", "250.0"),
        ("Lycopodium", "2", "", ""),
        ("bubble", "1", "", ""),
    ]
    assert {(row["sample"], row["pollen_sum"]) for row in rows} == {("'@site <i>", "5")}


def test_a_model_that_names_no_taxa_has_no_empty_row_for_unknown(perfect, tmp_path):
    save(tmp_path / "in" / "blank" / "a.png", discs((200, 200)))
    save(tmp_path / "in" / "one" / "a.png", discs((200, 200), (99, 99, "red")))
    roles = {"pollen": "pollen", "impurity": "debris", "marker": "marker", "bubble": "debris"}
    model = replace(perfect, policy=replace(perfect.policy, roles=roles))
    rows = count(model, tmp_path / "in", um_per_px=0.5).rows
    assert [(row["class"], row["count"]) for row in rows] == [("pollen", 0), ("pollen", 1)]
    rows = count(perfect, tmp_path / "in", um_per_px=0.5).rows
    assert [(row["class"], row["count"]) for row in rows] == [("unknown", 0), (RED, 1), ("unknown", 0)]


def test_no_markers_is_an_error_that_keeps_the_counts(counter, tmp_path):
    save(tmp_path / "in" / "a.png", discs((200, 200), (99, 99, "red")))
    [sample] = counter(tmp_path / "in", um_per_px=0.5, sampling=Sampling("lycopodium", markers_added=9))
    assert "no marker" in sample.fault
    assert table(tmp_path / "out" / "summary.csv")[0].items() >= {"count": "1", "concentration": ""}.items()


def test_the_report_and_the_geojson_keep_text_as_text(counter, mixed, tmp_path):
    counter(mixed, um_per_px=0.5)
    page = (tmp_path / "out" / "report.html").read_text()
    assert "<i>" not in page
    assert "|<b>" not in page
    gallery = page.partition("least certain first")[2]
    assert gallery.index("unknown") < gallery.index("=cmd") < gallery.index(f">{RED}<")
    [file] = (tmp_path / "out" / "qupath").rglob("*.geojson")
    features = {
        f["properties"]["classification"]["name"]: f for f in json.loads(file.read_text())["features"]
    }
    [ring] = features[BLUE]["geometry"]["coordinates"]
    assert ring[0] == ring[-1]
    assert np.hypot(*(np.array(ring) - (320.5, 99.5)).T) == pytest.approx(15, abs=0.7)
    assert len(list((tmp_path / "out" / "crops").glob("*/*.jpg"))) == 8


def test_predictions_become_a_source(counter, mixed, tmp_path):
    slide = write_slide(tmp_path / "s.tif", discs((3000, 300), (2500, 150, "red")))
    counter(mixed, slide, um_per_px=0.5, coco=True)
    file = tmp_path / "out" / "coco" / "annotations.json"
    assert sorted(len(each) for each in COCO(file).imgToAnns.values()) == [1, 8]
    assert all(each["segmentation"] == [] for each in COCO(file).anns.values())  # CVAT's reader needs the key
    source = {"format": "coco", "path": file, "ignore": ["unknown"], "split": "train", "um_per_px": 0.5}
    recipe = Recipe(sources=[source], synthesis={"images": 0, "size": 1024, "grain_px": None})
    train = build(recipe, tmp_path / "set", workers=1).read("train")
    reds = [(i, r) for i in train.images for r in i.regions if r.label == RED and not r.crowd]
    assert len(reds) == 4
    for image, region in reds:
        assert Image.open(image.path).crop(region.box_xyxy).getpixel((15, 15))[1] < 40


def test_corrected_predictions_are_never_replaced(counter, mixed, tmp_path):
    for _ in range(2):
        counter(mixed, um_per_px=0.5, coco=True)
    file = tmp_path / "out" / "coco" / "annotations.json"
    file.write_text(corrected := file.read_text().replace("unknown", "Betula"))
    with pytest.raises(UserError, match="has been corrected"):
        counter(mixed, um_per_px=0.5)
    assert file.read_text() == corrected
    assert len(list(file.parent.glob("*/*.jpg"))) == 1


def test_counting_again_keeps_what_the_user_edited_and_never_counts_its_own_pictures(
    counter, mixed, tmp_path
):
    counter(tmp_path / mixed.name, um_per_px=0.5)
    (tmp_path / "out" / "summary.csv").write_text("corrected")
    shutil.copytree(tmp_path / "out", mixed / "results")
    assert [sample.pollen_sum for sample in counter(mixed, um_per_px=0.5)] == [7]
    assert (tmp_path / "out" / "summary-kept.csv").read_text() == "corrected"
    assert not (tmp_path / "out" / "grains-kept.csv").exists()
    with pytest.raises(UserError, match="holds the input"):
        counter(tmp_path / "out" / "crops", um_per_px=0.5)


def test_folders_of_one_name_stay_apart(counter, tmp_path):
    for site in "north", "south":
        save(tmp_path / site / "day 1" / "a.png", discs((200, 200), (99, 99, "red")))
    assert [sample.name for sample in counter(tmp_path, um_per_px=0.5)] == ["north/day 1", "south/day 1"]
    assert len(list((tmp_path / "out" / "annotated").rglob("*.jpg"))) == 2


OWN_FIGURES = [
    ("`area_mm2`", Sampling("durham", area_mm2=2)),
    ("`markers_counted`", Sampling("lycopodium", markers_added=100, markers_counted=2)),
]


@pytest.mark.parametrize(("option", "sampling"), OWN_FIGURES)
def test_one_samples_figure_is_refused_for_several(counter, tmp_path, option, sampling):
    for name in "ab":
        save(tmp_path / "in" / name / "1.png", discs((300, 300), (100, 100, "red")))
    with pytest.raises(UserError, match=f"{option} is true of one sample.*one at a time"):
        counter(tmp_path / "in", um_per_px=0.5, sampling=sampling)
    assert counter(tmp_path / "in" / "a", um_per_px=0.5, sampling=sampling)[0].classes[0].concentration == 50


@pytest.mark.parametrize(("option", "sampling"), OWN_FIGURES)
def test_the_users_figure_gives_no_concentration_if_a_photo_is_missing(counter, tmp_path, option, sampling):
    save(tmp_path / "in" / "1.png", discs((200, 200), (100, 100, "red")))
    (tmp_path / "in" / "2.png").write_bytes((tmp_path / "in" / "1.png").read_bytes()[:300])
    [sample] = counter(tmp_path / "in", um_per_px=0.5, sampling=sampling)
    assert (sample.classes[0].count, sample.classes[0].concentration) == (1, None)
    assert option in table(tmp_path / "out" / "problems.csv")[-1]["problem"]
    [measured] = counter(tmp_path / "in", um_per_px=0.5, sampling=Sampling("durham"))
    assert measured.classes[0].concentration == pytest.approx(1e4)


def test_what_is_passed_over_is_named_and_a_linked_photo_is_counted(counter, tmp_path):
    folder = tmp_path / "in"
    save(folder / "day1" / "a.png", discs((200, 200), (99, 99, "red")))
    save(folder / "day2" / "c.png", discs((200, 200), (50, 50, "blue")))
    (folder / "day2" / "a.png").symlink_to(folder / "day1" / "a.png")
    (folder / "day3").symlink_to(tmp_path / "unplugged disk")
    for name in "a.CR2", "b.dng", "b.heif", "b.nd2":
        (folder / "day1" / name).touch()
    first, second, third = counter(folder, um_per_px=0.5)
    assert sorted(Path(each.origin).name for each in first.skipped) == ["b.dng", "b.heif", "b.nd2"]
    assert first.merged == ["a.CR2 is the raw file of a.png."]
    assert counts(second) == {RED: 1, BLUE: 1}
    assert (third.name, "a link to something that is missing" in third.fault) == ("day3", True)


def test_a_long_grain_has_one_box_from_two_planes_or_blocks():
    boxes = np.array([[0, 0, 200, 50], [40, 0, 240, 50], [0, 50, 200, 100.0]])
    found = Detections(boxes, np.array([[0.5], [0.9], [0.7]]))
    assert merge_planes(found, np.array([0, 1, 0]), 2)[0].tolist() == [1, 2]
    assert one_box_each(found, np.array([0, 1, 0]), SEAM_SLACK).tolist() == [1, 2]


def test_what_passes_in_one_plane_of_a_stack_alone_scores_lower_than_a_grain_in_two():
    boxes = np.array([[0, 0, 40, 40], [1, 1, 41, 41], [90, 0, 130, 40.0]])
    found = Detections(boxes, np.array([[0.6], [0.57], [0.6]]))
    rows, objectness = merge_planes(found, np.array([3, 4, 3]), 9)
    assert rows.tolist() == [0, 2] and objectness == pytest.approx([0.59, 0.4])
