"""Points, from each tool's file to the boxes of a built set."""

import json
import subprocess
import sys

import numpy as np
import pytest
from roifile import ROI_TYPE, ImagejRoi

from pollensynth.boxes import as_boxes, box_iou
from pollensynth.build import build
from pollensynth.errors import UserError
from pollensynth.formats.annotations import boxes_of
from pollensynth.recipe import Recipe
from pollensynth.sources.boxed import read_annotations, read_boxed
from pollensynth.sources.detect import detect_format
from tests.shapes import blob, box_of, photograph, save

SIZE = (400, 300)
GRAINS = [
    blob(SIZE, centre, radius) for centre, radius in [((80, 70), 22), ((250, 90), 30), ((150, 220), 26)]
]
TRUE = as_boxes([box_of(grain) for grain in GRAINS])
POINTS = [("birch", 84, 66), ("alder", 245, 95)]


def cell_counter(names):
    counters = "".join(
        f"<Marker_Type><Type>{number}</Type><Name>{name}</Name><Marker><MarkerX>{x}</MarkerX>"
        f"<MarkerY>{y}</MarkerY><MarkerZ>1</MarkerZ></Marker></Marker_Type>"
        for number, (name, (_, x, y)) in enumerate(zip(names, POINTS, strict=True), 1)
    )
    return (
        "<CellCounter_Marker_File><Image_Properties><Image_Filename>Counter Window - a.png</Image_Filename>"
        f"</Image_Properties><Marker_Data>{counters}<Marker_Type><Type>3</Type></Marker_Type></Marker_Data>"
        "</CellCounter_Marker_File>"
    )


def multi_point():
    roi = ImagejRoi.frompoints([point[1:] for point in POINTS])
    roi.roitype, roi.counters = ROI_TYPE.POINT, np.uint8([1, 2])
    return roi.tobytes()


NAMES = ["birch", "alder"]
SHAPES = [{"label": name, "shape_type": "point", "points": [[x, y]]} for name, x, y in POINTS]
CVAT = "".join(f'<points label="{name}" points="{x},{y}"/>' for name, x, y in POINTS)
FEATURES = [
    {
        "type": "Feature",
        "geometry": {"type": "MultiPoint", "coordinates": [[x, y]]},
        "properties": {"name": name},
    }
    for name, x, y in POINTS
]
KEYPOINTS = [
    {"type": "keypointlabels", "value": {"x": x / 4, "y": y / 3, "keypointlabels": [name]}}
    for name, x, y in POINTS
]
FILES = {
    "may.xml": (cell_counter(NAMES), NAMES),
    "CellCounter_a.xml": (cell_counter(["Type 1", "Type 2"]), ["1", "2"]),
    "a.roi": (multi_point(), ["1", "2"]),
    "points.csv": (
        "image;X (px);Y (px);taxon\na.png;84,0;66,0;birch\n\na.png;245;95;alder\nTotal;329;161;\n",
        NAMES,
    ),
    "Results.csv": (" ,Label,Area,X,Y\n1,a.png,0,84,66\n2,a.png:0095,0,245,95\n", ["pollen"] * 2),
    "Results of a.csv": (
        " ,Label,Area,X,Y\n1,,0,84,66\n2,,0,245,95\n3,Mean,0,164.5,80.5\n4,SD,0,113.8,20.5\n5,Min,0,84,66\n",
        ["pollen"] * 2,
    ),
    "by size.csv": ("image,class,x,y\na,Min,84,66\na,Max,245,95\n", ["Min", "Max"]),
    "a.csv": ("x,y\n84,66\n245,95\n", ["pollen"] * 2),
    "a_points.csv": ("index,axis-0,axis-1\n0,66,84\n1,95,245\n", ["pollen"] * 2),
    "a.json": (json.dumps({"shapes": SHAPES}), NAMES),
    "cvat.xml": (
        f'<annotations><version>1.1</version><image name="a.png">{CVAT}</image></annotations>',
        NAMES,
    ),
    "a.geojson": (json.dumps(FEATURES), NAMES),
    "tasks.json": (json.dumps([{"data": {"image": "a.png"}, "annotations": [{"result": KEYPOINTS}]}]), NAMES),
}


def write(folder, name, content):
    save(folder / "a.png", photograph(GRAINS))
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.mark.parametrize("name", FILES)
def test_each_tools_points_are_read(tmp_path, name):
    content, labels = FILES[name]
    [image] = read_annotations(write(tmp_path, name, content), detect_format(tmp_path)).images
    assert [(each.label, each.point, each.box_xyxy) for each in image.regions] == [
        (label, True, (x, y, x, y)) for label, (_, x, y) in zip(labels, POINTS, strict=True)
    ]


def test_a_table_of_points_names_its_split_as_one_of_boxes_does(tmp_path):
    write(tmp_path, "val.csv", "file,x,y,label\na.png,84,66,birch")
    assert [image.split for image in read_annotations(tmp_path, "csv").images] == ["val"]


def built(tmp_path, table, **source):
    sources = [{"format": "csv", "path": write(tmp_path / "lab", "marks.csv", table), **source}]
    recipe = Recipe(sources=sources, synthesis={"images": 0, "grain_px": None})
    return build(recipe, tmp_path / "set", 1).read("train").images[0]


@pytest.mark.parametrize(
    ("table", "source"),
    [
        (FILES["points.csv"][0], {}),
        ("file,x,y,w,h,label\na.png,58,48,45,45,birch\na.png,220,60,61,61,alder", {"partly_marked": True}),
    ],
)
def test_marks_become_boxes_and_an_unmarked_grain_is_ignored(tmp_path, table, source):
    image = built(tmp_path, table, **source)
    assert [each.label for each in image.grains] == NAMES
    assert [each.crowd for each in image.regions] == [False, False, True]
    assert box_iou(boxes_of(image.regions), TRUE).diagonal().min() > 0.65


def test_points_in_another_unit_are_refused(tmp_path):
    with pytest.raises(UserError, match="not in µm"):
        built(tmp_path, "file,x,y,label\na.png,21,16.5,birch\na.png,61,23,alder")


def test_a_thousands_separator_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 2: '1,245' may have a thousands"):
        read_annotations(write(tmp_path, "a.csv", "x;y\n1,245;66"), "csv")


def test_points_are_no_ground_truth(tmp_path):
    with pytest.raises(UserError, match="a score needs boxes"):
        read_boxed(write(tmp_path, "a.csv", FILES["a.csv"][0]))


def test_boxes_build_with_no_torch(tmp_path):
    write(tmp_path / "lab", "marks.csv", "file,x,y,w,h,label\na.png,58,48,45,45,birch")
    (tmp_path / "lab.yaml").write_text("sources: [{format: csv, path: lab}]\nsynthesis: {images: 2}")
    code = "import sys; sys.modules['torch'] = None; import pollensynth as ps"
    code += "; ps.build_dataset('lab.yaml', workers=1)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "data" / "lab" / "report.html").exists()


FIND = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [[[5, 5], [40, 9], [20, 40]]]}}
GRAINS_CSV = (
    "file,class,best_guess,confidence,x,y,width_px,height_px,verified\na.png,birch,birch,0.9,80,70,44,44,"
)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("grains.csv", GRAINS_CSV + "False", True),
        ("grains.csv", GRAINS_CSV + "TRUE", False),
        ("a.geojson", json.dumps(FIND | {"properties": {"measurements": {"Confidence": 0.9}}}), True),
        (
            "a.geojson",
            json.dumps(FIND | {"properties": {"measurements": {"Confidence": 1, "Verified": 1}}}),
            False,
        ),
        ("a.geojson", json.dumps(FIND), False),
    ],
)
def test_a_counts_unverified_finds_are_model_labelled(tmp_path, name, content, expected):
    [image] = read_annotations(write(tmp_path, name, content), detect_format(tmp_path)).images
    assert image.model_labelled == expected
