import pytest

from pollensynth.errors import UserError
from pollensynth.formats.voc import read_voc
from tests.formats.files import ANNOTATIONS, BOXES, PHOTOS, boxes_of, voc, write

SET = PHOTOS | ANNOTATIONS["voc"]


@pytest.mark.parametrize(
    "files",
    [
        {"Annotations/b.xml": voc("a.jpg", BOXES["b.jpg"])},
        {"Annotations/b.xml": voc("C:\\scans\\b.jpg", BOXES["b.jpg"]).encode("utf-16")},
        {"Annotations/b.xml": voc("", BOXES["b.jpg"]).replace(">200<", ">0<")},
        {"images/b.xml": "<Metadata/>", "SegmentationClass/b.png": None},
    ],
    ids=["stale name", "Windows", "no name or size", "other files"],
)
def test_files_as_tools_leave_them(tmp_path, files):
    assert boxes_of(read_voc(write(tmp_path, SET | files))) == BOXES


def test_splits_come_from_the_lists_and_difficult_objects_are_crowds(tmp_path):
    lists = {"ImageSets/Main/train.txt": "a\n", "ImageSets/Main/val.txt": "b\n"}
    write(
        tmp_path,
        SET | lists | {"Annotations/b.xml": voc("b.jpg", BOXES["b.jpg"], "<difficult>1</difficult>")},
    )
    found = [(image.split, image.regions[0].crowd) for image in read_voc(tmp_path / "Annotations").images]
    assert found == [("train", False), ("val", True)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<annotation><object>", "line 1"),
        ("<annotation><object><name>a</name></object></annotation>", "bndbox"),
    ],
)
def test_a_fault_is_named(tmp_path, content, cause):
    with pytest.raises(UserError, match=f"b.xml: .*{cause}"):
        read_voc(write(tmp_path, SET | {"Annotations/b.xml": content}))
