import pytest

from pollensynth.errors import UserError
from pollensynth.formats.yolo import read_yolo
from tests.formats.files import ANNOTATIONS, BOXES, PHOTOS, YOLO_A, YOLO_B, boxes_of, write

LABELS = {"labels/a.txt": YOLO_A, "labels/b.txt": YOLO_B, "README.txt": "2024 survey"}
SET = PHOTOS | ANNOTATIONS["yolo"]


@pytest.mark.parametrize(
    "names",
    [
        {"data.yaml": "nc: 2\nnames: ['birch', 'alder']"},
        {"pollen.yml": "names:\n  1: alder\n  0: birch"},
        {"labels/classes.txt": "\ufeffbirch\r\nalder\r\n\r\n"},
        {"obj.names": "birch\nalder"},
    ],
)
def test_every_list_of_names(tmp_path, names):
    assert boxes_of(read_yolo(write(tmp_path, PHOTOS | LABELS | names))) == BOXES


@pytest.mark.parametrize("path", ["data.yaml", "labels"])
def test_the_path_may_be_a_part_of_the_set(tmp_path, path):
    assert boxes_of(read_yolo(write(tmp_path, SET) / path)) == BOXES


@pytest.mark.parametrize(
    "line",
    ["0\t0,575\t0,45\t0,15\t0,5\r\n\r\n", "0.0 5.75e-1 0.45 0.15 0.5 0.93", "0 0.5 0.2 0.65 0.2 0.6 0.7"],
    ids=["spreadsheet", "prediction", "polygon"],
)
def test_every_kind_of_line(tmp_path, line):
    assert boxes_of(read_yolo(write(tmp_path, SET | {"labels/b.txt": line}))) == BOXES


def test_a_polygon_is_kept_in_pixels(tmp_path):
    write(tmp_path, SET | {"labels/b.txt": "0 0.5 0.2 0.65 0.2 0.6 0.7"})
    assert read_yolo(tmp_path).images[1].regions[0].segmentation == [[100, 20, 130, 20, 120, 70]]


def test_without_names_the_labels_are_numbers(tmp_path):
    assert read_yolo(write(tmp_path, PHOTOS | LABELS)).class_names == ["0", "1"]


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}", "obj_{split}_data"])
def test_namesakes_in_two_splits_keep_their_own_labels(tmp_path, layout):
    for split, text in ("train", YOLO_A), ("valid", YOLO_B):
        images, labels = (layout.format(kind=kind, split=split) for kind in ("images", "labels"))
        write(tmp_path, {f"{images}/1.jpg": None, f"{labels}/1.txt": text})
    found = [
        (image.split, "train" in image.path.parent.relative_to(tmp_path).as_posix(), len(image.regions))
        for image in read_yolo(tmp_path).images
    ]
    assert found == [("train", True, 2), ("val", False, 1)]


def test_each_folder_may_have_its_own_names(tmp_path):
    for name in "pq":
        write(tmp_path / name, {"1.jpg": None, "1.txt": YOLO_B, "classes.txt": name})
    assert [image.regions[0].label for image in read_yolo(tmp_path).images] == ["p", "q"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"labels/b.txt": "2 0.5 0.5 0.1 0.1"}, "b.txt, line 1: .*class 2 has no name"),
        ({"labels/b.txt": "\n0 50 50 10 10"}, "b.txt, line 2: .*50 is not a fraction"),
        ({"labels/b.txt": "0 0.5 0.5 0.1"}, "b.txt, line 1: .*expected a class number"),
        ({"labels/b.txt": "birch 0.5 0.5 0.1 0.1"}, "'birch' is not a number"),
        ({"old.yaml": "names: [alder, birch]"}, "name the classes differently"),
        ({"classes.txt": "alder\nbirch"}, "name the classes differently"),
    ],
)
def test_a_fault_is_named(tmp_path, files, cause):
    with pytest.raises(UserError, match=cause):
        read_yolo(write(tmp_path, SET | files))
