import json
import re
import shutil
from collections import Counter

import pytest

from pollensynth.errors import UserError
from pollensynth.recipe import load_recipe
from pollensynth.sources.collect import collect_sources
from tests.formats.files import ANNOTATIONS, BOXES, PHOTOS, coco, write

CROPS = {"format": "folders", "path": "crops"}
SURVEY = {"format": "coco", "path": "survey"}


def recipe_of(root, *sources, **keys):
    return load_recipe(write(root, {"recipe.yaml": {"sources": sources} | keys}) / "recipe.yaml")


def collect(root, *sources, **keys):
    return collect_sources(recipe_of(root, *sources, **keys))


def images(root, names):
    return write(root, dict.fromkeys(names.split("|")))


def labels(collection):
    return [image.label for image in collection.images]


def reasons(collection):
    return {skipped.origin: skipped.reason for skipped in collection.skipped}


@pytest.mark.parametrize("format", ANNOTATIONS)
def test_every_format_gives_the_same_photos_and_reports_the_unannotated(tmp_path, format):
    write(tmp_path / "set", PHOTOS | ANNOTATIONS[format] | {"images/c.jpg": None, "images/Thumbs.db": ""})
    collection = collect(tmp_path, {"format": format, "path": "set"})
    found = {
        image.origin: [(grain.label, grain.box_xyxy) for grain in image.grains] for image in collection.images
    }
    assert found == {f"set/images/{name}": boxes for name, boxes in BOXES.items()}
    assert collection.class_names == ["alder", "birch"]
    assert list(reasons(collection)) == ["set/images/c.jpg"]


def test_an_empty_label_file_is_a_negative_and_a_lost_image_is_reported(tmp_path):
    write(
        tmp_path / "set",
        PHOTOS | ANNOTATIONS["yolo"] | {"labels/b.txt": "", "labels/lost.txt": "0 .5 .5 .1 .1"},
    )
    collection = collect(tmp_path, {"format": "yolo", "path": "set"})
    assert [len(image.regions) for image in collection.images] == [2, 0]
    assert "No such file" in reasons(collection)["set/labels/lost.jpg"]


def test_boxes_are_clipped_and_a_photo_that_loses_them_all_is_no_background(tmp_path):
    boxes = {
        "a.jpg": [("birch", (-5, 80, 30, 120)), ("birch", (9, 9, 9, 30))],
        "b.jpg": [("birch", (300, 0, 320, 9))],
    }
    write(tmp_path / "survey", PHOTOS | {"set.json": coco(boxes)})
    collection = collect(tmp_path, SURVEY)
    assert [image.grain_boxes.tolist() for image in collection.images] == [[[0, 80, 30, 100]]]
    assert list(reasons(collection)) == ["survey/images/a.jpg", "survey/images/b.jpg"]


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({}, "alder/1.jpg|birch/1.jpg"),
        ({}, "set/set/alder/1.jpg|set/set/birch/1.jpg|overview.png"),
        ({}, "train/alder/1.jpg|val/birch/1.jpg"),
        ({}, "alder/slide1/1.jpg|birch/slide1/1.jpg"),
        ({"format": "fields"}, "alder/1.jpg|birch/1.jpg"),
        ({"format": "filenames"}, "--alder (8)(1).jpg|birch01.jpg|99.jpg"),
        ({"label_pattern": "([^/]+)/[^/]+$"}, "site1/alder/1.jpg|site2/birch/1.jpg"),
        ({"format": "filenames", "label_pattern": r"-(\w+)\."}, "s1-alder.jpg|s2-birch.jpg|map.jpg"),
    ],
)
def test_labels_from_folders_and_names(tmp_path, keys, names):
    images(tmp_path / "crops", names)
    collection = collect(tmp_path, CROPS | keys)
    assert labels(collection) == ["alder", "birch"]
    assert len(collection.skipped) == names.count("|") - 1
    assert any("by its top folder" in note for note in collection.notes) == ("slide1" in names)


@pytest.mark.parametrize(("format", "kind"), [("backgrounds", "photo"), ("debris", "debris")])
def test_unlabelled_formats(tmp_path, format, kind):
    write(tmp_path / "crops", {"1.jpg": None, "2.jpg": "not an image"})
    collection = collect(tmp_path, CROPS | {"format": format})
    (image,) = collection.images
    assert (image.kind, image.label, image.regions, image.size) == (kind, None, (), (200, 100))
    assert (image.roles == ("backgrounds",)) == (format == "backgrounds")
    assert reasons(collection) == {"crops/2.jpg": "not an image"}


def test_numbered_and_dated_folders_need_no_quotes_in_a_recipe(tmp_path):
    images(tmp_path / "2024-05-01", "007/a.jpg|008/b.jpg|010/c.jpg|8/d.jpg")
    text = """
    seed: 01
    sources:
      - {format: folders, path: 2024-05-01, rename: {007: Betula, 008: Alnus}, ignore: [010]}
    """
    recipe = load_recipe(write(tmp_path, {"recipe.yaml": text}) / "recipe.yaml")
    assert labels(collect_sources(recipe)) == ["Betula", "Alnus", "8"]
    assert recipe.seed == 1


def test_spellings_renames_and_ignored_labels_across_sources(tmp_path):
    images(tmp_path / "crops", "Betula pendula/1.jpg|betula_Pendula/2.jpg|Unknown/3.jpg")
    write(tmp_path / "survey", PHOTOS | ANNOTATIONS["coco"])
    survey = SURVEY | {"rename": {"Birch": "BETULA  PENDULA"}, "ignore": ["alder", "hazle"]}
    collection = collect(tmp_path, CROPS | {"ignore": ["unknown"]}, survey)
    assert collection.class_names == ["Betula pendula"]
    assert labels(collection) == ["Betula pendula"] * 2 + [None] * 2
    regions = [(region.label, region.crowd) for region in collection.images[2].regions]
    assert regions == [("Betula pendula", False), ("alder", True)]
    assert collection.notes == ["survey: no label matches these in `rename` or `ignore`: hazle."]


def test_classes_fix_the_order_and_refuse_strangers(tmp_path):
    images(tmp_path / "crops", "betula_nana/1.jpg|zea_mays/1.jpg")
    collection = collect(tmp_path, CROPS, labels="genus", classes=["Zea", "Alnus", "Betula"])
    assert (collection.class_names, labels(collection)) == (["Zea", "Alnus", "Betula"], ["Betula", "Zea"])
    assert "2 of the 3 classes have images. These are empty: Alnus." in collection.notes[0]
    with pytest.raises(UserError, match=r"crops: .*betula_nana.*'Betulla'"):
        collect(tmp_path, CROPS, labels="genus", classes=["Zea", "Betulla"])


def test_a_catalogue_sources_unexpected_label_is_left_out_and_named(tmp_path):
    images(tmp_path / "crops", "betulla_nana/1.jpg|zea_mays/1.jpg")
    source, keys = {"use": "pollen73s", "path": "crops"}, {"labels": "genus", "classes": ["Zea", "Betula"]}
    collection = collect(tmp_path, source, **keys)
    assert labels(collection) == ["Zea"]
    assert re.match(r"pollen73s: .* left out.*: betulla_nana\. .*'Betula'", collection.notes[0])
    with pytest.raises(UserError, match=r"pollen73s: .*betulla_nana"):
        collect_sources(recipe_of(tmp_path, source, **keys), strict=True)
    with pytest.raises(UserError, match="betulla_nana, zea_mays"):
        collect(tmp_path, source, classes=["Olea"])


def test_the_boxes_of_an_unexpected_label_are_ignored_and_not_background(tmp_path):
    write(tmp_path / "survey", PHOTOS | ANNOTATIONS["coco"])
    source = SURVEY | {"use": "monospecific"}
    left_out = collect(tmp_path, source, classes=["alder"])
    assert [[region.crowd for region in image.regions] for image in left_out.images] == [
        [True, False],
        [True],
    ]
    assert left_out.images == collect(tmp_path, source | {"ignore": ["birch"]}, classes=["alder"]).images


def test_only_takes_the_images_with_nothing_else(tmp_path):
    write(tmp_path / "survey", PHOTOS | ANNOTATIONS["coco"])
    collection = collect(tmp_path, SURVEY | {"only": ["birch"]}, classes=["birch"])
    assert [image.path.name for image in collection.images] == ["b.jpg"]


@pytest.mark.parametrize(
    ("prefer", "kept"), [([], []), (["other"], ["Urochloa"]), (["crops"], ["Poaceae"] * 2)]
)
def test_the_same_bytes_under_two_labels(tmp_path, prefer, kept):
    content = (images(tmp_path, "crops/Poaceae/1.jpg") / "crops/Poaceae/1.jpg").read_bytes()
    write(tmp_path, {"crops/Poaceae/copy.jpg": content, "other/Urochloa/1.jpg": content})
    collection = collect(tmp_path, CROPS, CROPS | {"path": "other"}, conflicts={"prefer": prefer})
    assert labels(collection) == kept
    assert len(collection.skipped) == 3 - len(kept)


@pytest.mark.parametrize(
    ("source", "together", "apart"),
    [
        (CROPS | {"group": r"^(slide\d+)"}, "a/slide1_x.jpg|b/slide1_y.jpg", "a/slide12_x.jpg"),
        (CROPS | {"group": r"slide\d+"}, "a/slide1/x.jpg|b/slide1/y.jpg", "a/slide2/x.jpg"),
        (CROPS, "a/4_jpg.rf.76a9.jpg|a/4_jpg.rf.00fd.jpg", "a/5_jpg.rf.76a9.jpg"),
        ({"use": "pollen-video"}, "a/v-1_0007_001_01.jpg|a/v-1_0007_002_02.jpg", "a/v-1_0008_001_01.jpg"),
        (
            {"use": "cretan"},
            "Cropped/1.A/x.f-2 (4)-1.png|Cropped/1.A/x.f-2 (4)-12.png",
            "Cropped/1.A/x.f-1.png",
        ),
    ],
)
def test_groups(tmp_path, source, together, apart):
    images(tmp_path / "crops", f"{together}|{apart}")
    collection = collect(tmp_path, source | {"path": "crops"}, source | {"path": "crops", "name": "again"})
    sizes = Counter(key for image in collection.images for key in image.group_keys)
    assert sorted(sizes.values()) == [1, 1, 2, 2]


def test_slips_that_change_nothing_get_a_note(tmp_path):
    write(tmp_path / "set", PHOTOS | ANNOTATIONS["yolo"] | {"data.yaml": ""})
    collection = collect(
        tmp_path, {"format": "yolo", "path": "set", "group": "slide", "rename": {0: "Alnus"}}
    )
    assert collection.class_names == ["1", "Alnus"]
    assert "`group` matches no file" in collection.notes[0]
    assert "the classes 1 have only numbers" in collection.notes[1]


def test_a_sources_own_split(tmp_path):
    images(tmp_path / "crops", "test/a/1.jpg|train/a/1.jpg|valid/a/1.jpg")
    for split, expected in ("keep", ["test", "train", "val"]), ("val", ["val"] * 3), (None, [None] * 3):
        assert [image.split for image in collect(tmp_path, CROPS | {"split": split}).images] == expected
    images(tmp_path / "crops", "a/loose.jpg")
    with pytest.raises(UserError, match=r"loose\.jpg: `split: keep`"):
        collect(tmp_path, CROPS | {"split": "keep"})


def test_a_cap_samples_by_seed(tmp_path):
    images(tmp_path / "crops", "|".join(f"a/{number}.jpg" for number in range(20)) + "|b/0.jpg")
    first, again, other = (
        collect(tmp_path, CROPS | {"max_grains_per_class": 2}, seed=seed) for seed in (0, 0, 1)
    )
    assert labels(first) == ["a"] * 4 + ["b"]
    assert first.images == again.images != other.images


def test_the_checksum_follows_the_content_and_not_the_place(tmp_path):
    def checksum(path):
        return collect(tmp_path, CROPS | {"name": "crops", "path": path}).sources[0].provenance["checksum"]

    shutil.make_archive(tmp_path / "packed", "zip", images(tmp_path / "crops", "a/1.jpg|b/2.jpg"))
    assert checksum("crops") == checksum("packed.zip")
    shutil.copy(images(tmp_path, "3.jpg") / "3.jpg", tmp_path / "crops/a/1.jpg")
    assert checksum("crops") != checksum("packed.zip")


def test_an_optional_source_that_is_absent(tmp_path):
    images(tmp_path / "crops", "a/1.jpg")
    recipe = recipe_of(tmp_path, CROPS, SURVEY | {"optional": True}, classes=["a", "b"])
    left_out, empty = collect_sources(recipe).notes
    assert "survey was left out" in left_out and "--set sources.1.path=" in left_out
    assert "empty: b." in empty
    with pytest.raises(UserError, match="survey: no such file"):
        collect_sources(recipe, strict=True)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (CROPS, "format: filenames"),
        (CROPS | {"format": "voc"}, "holds no .xml file"),
        (CROPS | {"use": "pollen73"}, "Did you mean 'pollen73s'"),
        (CROPS | {"download": {"zenodoo": 1}}, "Did you mean 'zenodo'"),
        ({"use": "cretan", "path": "crops"}, "no folder of images named cropped"),
    ],
)
def test_a_source_that_gives_nothing_says_why(tmp_path, source, cause):
    images(tmp_path / "crops", "birch_1.jpg")
    with pytest.raises(UserError, match=cause):
        collect(tmp_path, source)


def test_credentials_stay_out_of_the_recipes_dump_and_its_errors(tmp_path):
    url = "http://me:hunter2@127.0.0.1/set.zip?token=hunter2"
    recipe = recipe_of(tmp_path, {"format": "folders", "url": url})
    assert "hunter2" not in json.dumps(recipe.model_dump(mode="json")) + repr(recipe)
    for misplaced in {"download": {"url": url}}, {"path": url}:
        with pytest.raises(UserError, match="`url` key") as error:
            recipe_of(tmp_path, {"format": "folders"} | misplaced)
        assert "hunter2" not in str(error.value)


def test_the_real_sets(tmp_path, shared_data):
    folders = {"pollen73s": "POLLEN73S", "polen23e": "POLEN23E", "cretan": "CPD-1"}
    sources = [{"use": name, "path": str(shared_data / folder)} for name, folder in folders.items()]
    collection = collect(tmp_path, *sources, labels="genus")
    assert [len(source.images) for source in collection.sources] == [2523, 801, 26]
    assert len({image.digest for image in collection.images if image.kind == "crop"}) == 2627
    assert sum(len(image.grains) for image in collection.images) == 981
    assert len(collection.class_names) == 72
    assert set(collection.class_names) < {entry.name for entry in load_recipe("120class").classes}


def test_a_role_follows_its_label_through_renaming_and_genus(tmp_path):
    images(
        tmp_path,
        "crops/Pinus nigra/1.png|crops/pinus bract/2.png|crops/lyco/3.png|crops/Bubble/4.png|tablets/5.png",
    )
    sources = (
        CROPS | {"rename": {"lyco": "Lycopodium clavatum"}},
        {"format": "markers", "path": "tablets", "label": "Eucalyptus globulus"},
    )
    collection = collect(
        tmp_path, *sources, labels="genus", class_roles={"Pinus_bract": "debris", "lyco": "marker"}
    )
    assert collection.roles == {
        "Pinus": "pollen",
        "pinus bract": "debris",
        "Bubble": "debris",
        "Lycopodium clavatum": "marker",
        "Eucalyptus globulus": "marker",
    }
    with pytest.raises(UserError, match=r"no source has the label 'Pinnus'\. Did you mean 'Pinus'"):
        collect(tmp_path, CROPS, labels="genus", class_roles={"Pinnus": "marker"})
    with pytest.raises(UserError, match="both"):
        collect(
            tmp_path,
            CROPS | {"rename": {"lyco": "Bubble"}},
            class_roles={"lyco": "marker", "Bubble": "debris"},
        )
