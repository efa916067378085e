import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from pollensynth.cli.app import app
from pollensynth.dataset.audit import check
from pollensynth.dataset.export import export
from pollensynth.errors import UserError
from tests.formats import files as small

SIZE = (160, 120)
NAMES = ["Alnus", "Betula"]
FORMATS = ["coco", "yolo", "voc"]


def picture(seed):
    blocks = np.random.default_rng(seed).integers(0, 255, (12, 16, 3), np.uint8)
    return Image.fromarray(blocks).resize(SIZE, Image.BICUBIC)


@pytest.fixture
def entries():
    """A sound set: each image's split, pixels, stated size and (class, x0, y0, x1, y1) boxes."""
    boxes = [(0, 10, 10, 50, 40), (1, 100, 60, 160, 120)]
    return {
        name: {"split": split, "image": picture(seed), "size": SIZE, "boxes": list(boxes)}
        for seed, (name, split) in enumerate({"a": "train", "b": "train", "c": "val", "d": "val"}.items())
    }


def put(path, text, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as file:
        file.write(text)


def write_coco(root, entries):
    for split in ("train", "val"):
        own = {name: entry for name, entry in entries.items() if entry["split"] == split}
        images = [
            {"id": n, "file_name": f"{name}.jpg", "width": entry["size"][0], "height": entry["size"][1]}
            for n, (name, entry) in enumerate(own.items())
        ]
        boxes = [
            {"image_id": n, "category_id": label, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for n, entry in enumerate(own.values())
            for label, x0, y0, x1, y1 in entry["boxes"]
        ]
        document = {
            "images": images,
            "annotations": [{"id": n, **box} for n, box in enumerate(boxes, 1)],
            "categories": [{"id": n, "name": name} for n, name in enumerate(NAMES)],
        }
        put(root / f"annotations/instances_{split}.json", json.dumps(document))


def write_yolo(root, entries):
    put(root / "data.yaml", f"train: images/train\nval: images/val\nnames: {NAMES}")
    for name, entry in entries.items():
        lines = [
            f"{label} {(x0 + x1) / 320} {(y0 + y1) / 240} {(x1 - x0) / 160} {(y1 - y0) / 120}\n"
            for label, x0, y0, x1, y1 in entry["boxes"]
        ]
        put(root / f"labels/{entry['split']}/{name}.txt", "".join(lines))


def write_voc(root, entries):
    for name, entry in entries.items():
        objects = "".join(
            f"<object><name>{NAMES[label]}</name><bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin>"
            f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
            for label, x0, y0, x1, y1 in entry["boxes"]
        )
        size = "<size><width>{}</width><height>{}</height></size>".format(*entry["size"])
        put(root / f"Annotations/{name}.xml", f"<annotation>{size}{objects}</annotation>")
        put(root / f"ImageSets/Main/{entry['split']}.txt", f"{name}\n", "a")


def write(root, format, entries):
    {"coco": write_coco, "yolo": write_yolo, "voc": write_voc}[format](root, entries)
    for name, entry in entries.items():
        folder = root / ("JPEGImages" if format == "voc" else f"images/{entry['split']}")
        folder.mkdir(parents=True, exist_ok=True)
        entry["image"].save(folder / f"{name}.jpg", quality=entry.get("quality", 95))
    return root


def named(findings):
    """Each finding's kind, with the stems of the images that it names."""
    stems = ([f.rpartition("/")[2][:-4] for f in each.files if f.endswith(".jpg")] for each in findings)
    return sorted((each.kind, *sorted(names)) for each, names in zip(findings, stems, strict=True))


def faults(root, **options):
    return named(check(root, workers=1, **options).faults)


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("format", FORMATS)
def test_a_sound_set_has_no_findings(tmp_path, entries, format):
    audit = check(write(tmp_path, format, entries), workers=1)
    assert (audit.format, audit.images, audit.faults, audit.notes) == (format, {"train": 2, "val": 2}, [], [])


PLANTED = {
    "same bytes": ({"image": picture(0)}, ("leak", "a", "c")),
    "re-encoded": ({"image": picture(0), "quality": 40}, ("leak", "a", "c")),
    "flipped": ({"image": picture(0).transpose(Image.Transpose.FLIP_LEFT_RIGHT)}, ("leak", "a", "c")),
    "resized": ({"image": picture(0).resize((320, 240)), "size": (320, 240)}, ("leak", "a", "c")),
    "no area": ({"boxes": [(0, 10, 10, 10, 40)]}, ("bad-box", "c")),
    "reversed": ({"boxes": [(0, 50, 10, 10, 40)]}, ("bad-box", "c")),
    "outside": ({"boxes": [(0, 140, 10, 170, 40)]}, ("bad-box", "c")),
    "negative": ({"boxes": [(0, -9, 10, 30, 40)]}, ("bad-box", "c")),
    "two labels": ({"boxes": [(0, 10, 10, 50, 40), (1, 10, 10, 50, 40)]}, ("conflicting-labels", "c")),
    "relabelled": ({"image": picture(3), "boxes": [(0, 10, 10, 50, 40)]}, ("conflicting-labels", "c", "d")),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_the_only_one(tmp_path, entries, format, fault):
    change, expected = PLANTED[fault]
    entries["c"] |= change
    assert faults(write(tmp_path, format, entries)) == [expected]


@pytest.mark.parametrize("format", FORMATS)
def test_missing_and_corrupt_images_are_all_named(tmp_path, entries, format):
    write(tmp_path, format, entries)
    a, b, c = (next(tmp_path.rglob(f"{name}.jpg")) for name in "abc")
    a.unlink()
    b.write_text("not an image")
    c.write_bytes(c.read_bytes()[:3000])
    assert faults(tmp_path) == [("corrupt-image", "b"), ("corrupt-image", "c"), ("missing-image", "a")]


@pytest.mark.parametrize("format", ["coco", "voc"])
def test_a_wrong_size_does_not_hide_a_leak(tmp_path, entries, format):
    entries["c"] |= {"size": (320, 240), "image": picture(0)}
    assert faults(write(tmp_path, format, entries)) == [("leak", "a", "c"), ("wrong-size", "c")]


@pytest.mark.parametrize(
    ("format", "file", "old", "new"),
    [
        ("coco", "annotations/instances_val.json", '"category_id": 1', '"category_id": 7'),
        ("coco", "annotations/instances_val.json", "[10, 10, 40, 30]", "[10, NaN, 40, 30]"),
        ("coco", "annotations/instances_val.json", '"id": 2, "image_id"', '"id": 1, "image_id"'),
        ("coco", "annotations/instances_val.json", "}]}", ""),
        ("yolo", "labels/val/c.txt", "\n1 ", "\n9 "),
        ("yolo", "labels/val/c.txt", "0.25 0.25", "40 30"),
        ("voc", "Annotations/c.xml", "<xmin>10", "<xmin>ten"),
        ("voc", "Annotations/c.xml", "</annotation>", ""),
    ],
)
def test_the_audit_goes_on_past_a_malformed_entry(tmp_path, entries, format, file, old, new):
    entries["a"]["boxes"].append((0, 5, 5, 5, 9))
    path = write(tmp_path, format, entries) / file
    path.write_text(path.read_text().replace(old, new, 1))
    found = check(tmp_path, workers=1).faults
    assert named(found) == [("bad-annotation",), ("bad-box", "a")]
    assert found[0].files == (file,)


def test_a_set_with_no_readable_file_still_gets_an_audit(tmp_path):
    put(tmp_path / "instances_train.json", '{"images": [')
    assert faults(tmp_path) == [("bad-annotation",)]


def test_category_ids_must_mean_the_same_in_every_split(tmp_path, entries):
    val = write(tmp_path, "coco", entries) / "annotations/instances_val.json"
    edit_json(val, lambda document: document["categories"][0].update(name="Corylus"))
    assert faults(tmp_path) == [("conflicting-labels",)]


def test_one_file_listed_in_two_splits_is_a_leak(tmp_path, entries):
    voc, yolo, coco = (write(tmp_path / format, format, entries) for format in ("voc", "yolo", "coco"))
    put(voc / "ImageSets/Main/val.txt", "a\nlost\n", "a")
    put(yolo / "data.yaml", f"train: images/train\nval: [images/train]\nnames: {NAMES}")
    val = coco / "annotations/instances_val.json"
    edit_json(val, lambda document: document["images"][0].update(file_name="../images/train/a.jpg"))
    assert faults(voc) == [("leak", "a"), ("missing-image", "lost")]
    assert faults(yolo) == [("leak", "a"), ("leak", "b")]
    assert faults(coco) == [("leak", "a")]


def test_a_yolo_image_with_no_label_file_is_audited(tmp_path, entries):
    picture(0).save(write(tmp_path, "yolo", entries) / "images/val/extra.jpg")
    assert faults(tmp_path) == [("leak", "a", "extra")]


def test_blank_tiles_and_shared_backgrounds_are_no_leak(tmp_path, entries):
    for number, entry in enumerate(entries.values()):
        entry["image"] = picture(0).point(lambda level: 150 + level // 8)
        entry["image"].paste((110, 90, 120), (20 + 30 * number, 20, 28 + 30 * number, 28))
    for split in ("train", "val"):
        entries[split] = {"split": split, "image": Image.new("RGB", SIZE, "white"), "size": SIZE, "boxes": []}
    audit = check(write(tmp_path, "coco", entries), workers=1)
    assert audit.faults == audit.notes == []


def test_re_shots_are_sought_on_request(tmp_path, entries):
    for entry in entries.values():
        entry["boxes"] = [(0, 0, 0, 160, 120)]
    entries["c"]["image"] = picture(0).rotate(12, Image.BICUBIC, translate=(9, 4))
    write(tmp_path, "coco", entries)
    assert (faults(tmp_path), faults(tmp_path, reshots=True)) == ([], [("leak", "a", "c")])


def test_notes_exit_0_and_faults_exit_1(tmp_path, entries):
    entries["b"] |= {"image": picture(0), "quality": 50}
    entries["c"]["boxes"] = entries["d"]["boxes"] = [(0, x, 5, x + 9, 20) for x in range(0, 150, 10)]
    arguments = ["check", str(write(tmp_path, "yolo", entries)), "--workers", "1"]
    result = CliRunner().invoke(app, [*arguments, "--json"])
    notes = {note["kind"]: note for note in json.loads(result.stdout)["notes"]}
    assert (result.exit_code, set(notes)) == (0, {"duplicate", "missing-class", "imbalance"})
    assert notes["duplicate"]["files"] == ["images/train/a.jpg", "images/train/b.jpg"]
    assert notes["missing-class"]["message"] == "val has no Betula."
    (tmp_path / "images/val/d.jpg").write_text("")
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 1
    assert "corrupt-image: images/val/d.jpg" in result.stdout
    assert "images/val/d.jpg" in (tmp_path / "report.html").read_text()


def test_a_page_of_someone_elses_is_never_replaced(tmp_path, entries):
    put(write(tmp_path, "voc", entries) / "report.html", "mine")
    assert check(tmp_path, workers=1).report is None
    with pytest.raises(UserError, match="no check wrote it"):
        check(tmp_path, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text() == "mine"


def test_a_read_only_set_is_audited(tmp_path, entries, monkeypatch):
    root = write(tmp_path / "set", "voc", entries)
    monkeypatch.setattr(os, "access", lambda path, mode: path != root)  # root ignores permissions
    assert check(root, workers=1).ok
    assert check(root, tmp_path / "page.html", workers=1).report.is_file()
    assert not (root / "report.html").exists()


@pytest.mark.parametrize("name", ["", "absent"])
def test_a_folder_with_no_set_is_refused(tmp_path, name):
    with pytest.raises(UserError, match="a set of annotated photos"):
        check(tmp_path / name)


def test_our_build_passes_and_keeps_its_report(small_set):
    before = (small_set.root / "report.html").read_bytes()
    audit = check(small_set.root, workers=1)
    assert audit.faults == audit.notes == []
    assert (small_set.root / "report.html").read_bytes() == before


@pytest.mark.parametrize("format", ["yolo", "voc"])
def test_our_exports_pass(small_set, tmp_path, format):
    export(small_set.root, format, tmp_path / "out")
    audit = check(tmp_path / "out", workers=1)
    assert audit.faults == []
    assert audit.images == {split: sum(row.values()) for split, row in small_set.manifest["images"].items()}


@pytest.mark.parametrize(
    ("section", "key"), [("images", "origin"), ("annotations", "origin"), ("annotations", "group")]
)
def test_an_origin_or_group_in_two_of_our_splits_is_a_leak(small_set, tmp_path, section, key):
    root = shutil.copytree(small_set.root, tmp_path / "set")
    shared = json.loads((root / "annotations/instances_train.json").read_text())[section][0][key]
    edit_json(root / "annotations/instances_val.json", lambda val: val[section][0].update({key: shared}))
    (leak,) = check(root, workers=1).faults
    assert (leak.kind, shared in leak.message) == ("leak", True)
    assert {file.split("/")[1] for file in leak.files[:2]} == {"train", "val"}


@pytest.mark.parametrize("format", ["labelme", "cvat", "labelstudio", "qupath", "imagej", "csv"])
def test_the_other_formats_are_audited_too(tmp_path, format):
    small.write(tmp_path, small.ANNOTATIONS[format] | {"images/a.jpg": None, "images/b.jpg": "damaged"})
    audit = check(tmp_path, workers=1)
    assert audit.format == format
    assert [(fault.kind, fault.files) for fault in audit.faults] == [("corrupt-image", ("images/b.jpg",))]


def test_the_page_says_which_photos_are_model_labelled(tmp_path, entries):
    val = write(tmp_path, "coco", entries) / "annotations/instances_val.json"
    edit_json(val, lambda document: document["images"][0].update(model_labelled=True))
    assert "1 of the photos are model-labelled" in check(tmp_path, workers=1).report.read_text("utf-8")
