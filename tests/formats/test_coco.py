import json

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from pollensynth.errors import UserError
from pollensynth.formats.coco import read_coco
from pollensynth.images import read_rgb
from tests.formats.files import BOXES, PHOTOS, boxes_of, coco, write


@pytest.mark.parametrize("ids", [(0, 1), (1, 2), (90, 7), ("1", "2")])
def test_any_category_ids(tmp_path, ids):
    write(tmp_path, PHOTOS | {"set.json": coco(ids=ids)})
    assert boxes_of(read_coco(tmp_path / "set.json")) == BOXES


@pytest.mark.parametrize(
    ("file", "folder", "prefix"),
    [
        ("set.json", ".", ""),
        ("set.json", "images", ""),
        ("set.json", "images", "images\\"),
        ("set.json", "images", "C:\\Users\\me\\scans\\"),
        ("labels.json", "data", "/home/else/"),
        ("valid/_annotations.coco.json", "valid", ""),
        ("annotations/instances_val.json", "images/val", ""),
        ("annotations/instances_val2017.json", "val2017", ""),
        ("exports/set.json", "scans", "../scans/"),
    ],
)
def test_images_are_found_in_the_usual_layouts(tmp_path, file, folder, prefix):
    decoys = {f"{folder.replace('val', 'train')}/{name}": None for name in BOXES}
    write(tmp_path, decoys | {f"{folder}/{name}": None for name in BOXES} | {file: coco(prefix=prefix)})
    assert [image.path for image in read_coco(tmp_path / file).images] == [
        tmp_path / folder / name for name in BOXES
    ]


def test_a_missing_image_is_not_replaced_by_its_namesake_in_another_split(tmp_path):
    write(
        tmp_path,
        {"images/train/a.jpg": None, "images/val/b.jpg": None, "annotations/instances_val.json": coco()},
    )
    first, second = read_coco(tmp_path / "annotations/instances_val.json").images
    assert not first.path.exists()
    assert (second.path, second.split) == (tmp_path / "images/val/b.jpg", "val")


def test_two_images_that_fit_equally_are_an_error(tmp_path):
    write(tmp_path, {"one/a.jpg": None, "two/a.jpg": None, "set.json": coco()})
    with pytest.raises(UserError, match=r"'a.jpg' could be .*one.* or .*two"):
        read_coco(tmp_path / "set.json")
    assert read_coco(tmp_path / "set.json", tmp_path / "two").images[0].path == tmp_path / "two/a.jpg"


def test_roboflows_parent_category_is_no_class(tmp_path):
    document = coco()
    children = [category | {"supercategory": "pollen"} for category in document["categories"]]
    document["categories"] = [{"id": 0, "name": "pollen", "supercategory": "none"}, *children]
    assert read_coco(write(tmp_path, PHOTOS | {"set.json": document})).class_names == ["birch", "alder"]


@pytest.mark.parametrize(
    ("orientation", "frame"),
    [(number, "upright") for number in range(1, 9)] + [(number, "stored") for number in range(5, 9)],
)
def test_the_box_is_on_the_grain_in_every_orientation(tmp_path, orientation, frame):
    stored, tags = np.zeros((100, 200, 3), np.uint8), Image.Exif()
    stored[10:40, 20:70], tags[ExifTags.Base.Orientation] = 255, orientation
    Image.fromarray(stored).save(tmp_path / "a.png", exif=tags)
    upright = Image.fromarray(read_rgb(tmp_path / "a.png"))
    seen = upright if frame == "upright" else Image.fromarray(stored)
    write(tmp_path, {"set.json": coco({"a.png": [("birch", seen.getbbox())]}, size=seen.size)})
    (image,) = read_coco(tmp_path / "set.json").images
    assert (image.size, image.regions[0].box_xyxy) == (upright.size, upright.getbbox())


def test_an_image_of_another_size_than_stated_is_reported(tmp_path):
    annotations = read_coco(write(tmp_path, PHOTOS | {"set.json": coco(size=(400, 200))}))
    assert not annotations.images
    assert "200×100, but set.json describes one of 400×200" in annotations.skipped[0].reason


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    write(tmp_path, PHOTOS | {"set.json": json.dumps(coco()).encode(encoding)})
    assert boxes_of(read_coco(tmp_path)) == BOXES


def test_crowds_and_outlines(tmp_path):
    document = coco()
    document["annotations"][0] |= {"bbox": [], "segmentation": [[20, 10, 60, 20, 30, 40]], "iscrowd": "0"}
    document["annotations"][1] |= {"iscrowd": 1, "segmentation": [[]]}
    annotations = read_coco(write(tmp_path, PHOTOS | {"set.json": document}))
    assert boxes_of(annotations) == BOXES
    found = [(region.segmentation, region.crowd) for region in annotations.images[0].regions]
    assert found == [([[20, 10, 60, 20, 30, 40]], False), (None, True)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"category_id": 9}, "category_id 9"),
        ({"image_id": 9}, "image_id 9"),
        ({"bbox": [1, 2, 3]}, "is not .x, y, width, height"),
        ({"bbox": [1, 2, 3, None]}, "None is not a number"),
        ({"bbox": [0.1, 0.2, 0.3, 0.3]}, "fractions"),
    ],
)
def test_a_fault_is_named(tmp_path, change, cause):
    document = coco()
    document["annotations"][2] |= change
    with pytest.raises(UserError, match=f"set.json: .*{cause}"):
        read_coco(write(tmp_path, PHOTOS | {"set.json": document}))


def test_real_file_agrees_with_pycocotools(shared_data):
    (file,) = (shared_data / "CPD-1-test").glob("*.json")
    oracle = COCO(file)
    expected = {image["file_name"]: [] for image in oracle.imgs.values()}
    for entry in oracle.anns.values():
        x, y, width, height = entry["bbox"]
        label = oracle.cats[entry["category_id"]]["name"]
        expected[oracle.imgs[entry["image_id"]]["file_name"]].append((label, (x, y, x + width, y + height)))
    assert boxes_of(read_coco(file)) == expected
