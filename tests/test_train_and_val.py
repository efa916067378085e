"""One short training through the command line, and what `val` makes of it."""

import csv
import json
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from torch.nn import BatchNorm2d

from pollensynth.boxes import as_boxes
from pollensynth.counting.count import count
from pollensynth.errors import UserError
from pollensynth.evaluation.metrics import GroundTruth
from pollensynth.evaluation.predictions import write_predictions
from pollensynth.evaluation.validate import validate
from pollensynth.formats.coco import read_coco
from pollensynth.images import read_rgb, resize
from pollensynth.inference.run import open_run
from pollensynth.models.hieraedgenet import HieraEdgeNet
from pollensynth.spreadsheets import write_table
from pollensynth.training.config import TrainConfig
from pollensynth.training.train import train
from tests.command import cold_start, pollensynth
from tests.evaluation.oracle import coco_precisions
from tests.shapes import save
from tests.training.configs import tiny


def photos(small_set, folder, zoom, rename=str.upper):
    """The val scenes as someone's photos: four to a photo, at another scale, with other ids and spellings."""
    images = small_set.read("val").images
    names = sorted(small_set.manifest["classes"], reverse=True)
    document = {"images": [], "annotations": []}
    document["categories"] = [{"id": 5 * index, "name": rename(name)} for index, name in enumerate(names)]
    for number in range(len(images) // 4):
        row = images[4 * number : 4 * number + 4]
        size = (round(1024 * zoom), round(256 * zoom))
        save(folder / f"{number}.png", resize(np.hstack([read_rgb(image.path) for image in row]), size))
        document["images"].append({"id": number, "file_name": f"{number}.png"})
        for place, region in ((place, region) for place, image in enumerate(row) for region in image.regions):
            x0, y0, x1, y1 = region.box_xyxy
            bbox = [zoom * value for value in (x0 + 256 * place, y0, x1 - x0, y1 - y0)]
            entry = {"image_id": number, "category_id": 5 * names.index(region.label), "bbox": bbox}
            document["annotations"].append(entry)
    (folder / "boxes.json").write_text(json.dumps(document))
    return folder / "boxes.json"


def test_it_learns_and_scores_as_pycocotools_does(run, small_set):
    printed = json.loads(pollensynth("val", run, "--json").stdout)
    assert printed["map50"] > 0.6
    assert printed["real"] is None
    result = validate(run, small_set.root)
    pairs = []
    for image in small_set.read("val").images:
        classes = np.array([result.class_names.index(region.label) for region in image.regions], int)
        truth = GroundTruth(as_boxes([region.box_xyxy for region in image.regions]), classes, classes < 0)
        pairs.append((truth, result.predictions[image.path]))
    expected = coco_precisions(pairs)
    assert [printed[key] for key in ("map50", "map75", "map")] == pytest.approx(
        np.mean([*expected.values()], 0)
    )
    assert {name: row["map"] for name, row in printed["per_class"].items()} == pytest.approx(
        {result.class_names[index]: row[2] for index, row in expected.items()}
    )


def test_val_gives_the_counts_that_count_would(run, small_set, tmp_path):
    file = photos(small_set, tmp_path / "photos", 1)
    [sample] = count(run, file.parent, tmp_path / "counts", grain_px=40, pictures=False)
    expected = Counter(grain.label for frame in sample.frames for grain in frame.grains)
    assert validate(run, file, grain_px=40).real.counted == expected
    assert validate(run, file, grain_px=40, agnostic=True).real.counted == {"pollen": expected.total()}
    printed = pollensynth("val", run, "--data", file, "--grain-px", 40, "--plots", tmp_path / "plots").stdout
    [total] = (line.split()[2:4] for line in printed.splitlines() if line.startswith("all classes"))
    assert total == [str(len(json.loads(file.read_text())["annotations"])), str(expected.total())]


@pytest.mark.parametrize("zoom", [0.6, 2.5])
def test_photos_at_another_scale_are_brought_to_the_models(
    run, run_scores, small_set, tmp_path, brief_trials, zoom
):
    file = photos(small_set, tmp_path, zoom)
    told, estimated = validate(run, file, um_per_px=small_set.um_per_px / zoom), validate(run, file)
    assert told.scale.factor == pytest.approx(run_scores.scale.factor / zoom)
    assert estimated.scale.factor == pytest.approx(told.scale.factor, rel=0.15)
    assert min(told.real.map50, estimated.real.map50) > 0.55


def test_boxes_in_another_format_score_the_same(run, small_set, tmp_path):
    file = photos(small_set, tmp_path / "coco", 1)
    folder = shutil.copytree(file.parent, tmp_path / "table", ignore=shutil.ignore_patterns("*.json"))
    rows = [
        (each.path.name, grain.label, *grain.box_xyxy)
        for each in read_coco(file).images
        for grain in each.grains
    ]
    write_table(folder / "boxes.csv", ["file", "label", "xmin", "ymin", "xmax", "ymax"], rows)
    result = validate(run, folder, grain_px=40)
    assert result.map == validate(run, file, grain_px=40).map > 0.3
    write_predictions(result, tmp_path / "found.json")
    assert {each["image_id"] for each in json.loads((tmp_path / "found.json").read_text())} == {
        row[0] for row in rows
    }
    with pytest.raises(UserError, match="true labels"):
        write_predictions(result, folder / "boxes.csv")
    with pytest.raises(UserError, match=r"grains would be 0\.1 px wide"):
        validate(run, folder, um_per_px=500)


def test_unknown_classes_are_an_error_unless_classes_are_ignored(run, small_set, tmp_path):
    file = photos(small_set, tmp_path, 1, rename=lambda name: name[::-1])
    with pytest.raises(UserError, match="`agnostic`"):
        validate(run, file)
    assert validate(run, file, grain_px=40, agnostic=True).leading.map50 > 0.7


def test_a_run_is_never_overwritten(run, small_set):
    before = (run / "model.safetensors").read_bytes()
    with pytest.raises(UserError, match="in use"):
        train(small_set.root, out=run, steps=1)
    assert (run / "model.safetensors").read_bytes() == before


def test_a_seed_repeats_a_training(small_set, tmp_path):
    config = tiny(steps=3)
    weights = [
        (train(small_set.root, config, tmp_path / name, seed=seed).folder / "model.safetensors").read_bytes()
        for name, seed in [("a", 0), ("b", 0), ("c", 1)]
    ]
    assert weights[0] == weights[1] != weights[2]


def test_a_time_budget_ends_the_schedule(small_set, tmp_path):
    run = train(small_set.root, tiny(steps=10**9), tmp_path, minutes=1e-9)
    assert run.card.locator.training["steps"] == 1


def test_a_loss_that_blows_up_stops_with_a_message(small_set, tmp_path):
    with pytest.raises(UserError, match="not finite"):
        train(small_set.root, tiny(steps=25, learning_rate=1e30), tmp_path)
    assert not (tmp_path / "run.json").exists()


def test_a_damaged_run_is_named(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(UserError, match="damaged"):
        validate(copy)


def test_model_info():
    assert (
        json.loads(pollensynth("model", "info", "--classes", 120, "--json").stdout)["parameters"] == 3_892_588
    )


def test_a_mistake_gets_one_line_and_no_traceback(tmp_path):
    result = cold_start("build", "missing.yaml", cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "missing.yaml" in result.stderr


def test_help_imports_nothing_heavy():
    code = (
        "import sys, pollensynth.cli.app; print({'torch', 'fiftyone', 'numpy', 'cv2'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_rebuilt_set_is_not_scored_unasked(small_set, tmp_path):
    root = shutil.copytree(small_set.root, tmp_path / "set")
    run = train(root, tiny(steps=1), tmp_path / "run")
    shutil.copy(root / "annotations" / "instances_val.json", root / "annotations" / "instances_train.json")
    with pytest.raises(UserError, match="rebuilt"):
        validate(run.folder)


def test_the_end_of_the_schedule_trains_on_the_stored_statistics(small_set, tmp_path, monkeypatch):
    modes, forward = [], HieraEdgeNet.forward

    def spy(network, pixels):
        if network.training:
            modes.append({each.training for each in network.modules() if isinstance(each, BatchNorm2d)})
        return forward(network, pixels)

    monkeypatch.setattr(HieraEdgeNet, "forward", spy)
    train(small_set.root, tiny(steps=10), tmp_path)
    assert modes == [{True}] * 8 + [{False}] * 2


def test_the_run_folder_tells_how_the_training_went(run):
    rows = list(csv.DictReader((run / "metrics.csv").read_text().splitlines()))
    assert [int(row["step"]) for row in rows] == list(range(25, 176, 25))
    assert [row["step"] for row in rows if row["synthetic_map"]] == ["100", "175"]
    assert float(rows[-1]["ciou"]) < float(rows[0]["ciou"]) / 2
    # The sample is all of this small val, so the last check is what `val` reports.
    scores = validate(run / "last.safetensors").synthetic
    assert float(rows[-1]["synthetic_map"]) == pytest.approx(scores.map, abs=1e-4)
    thresholds = open_run(run).card.thresholds
    assert (thresholds.named, thresholds.measured_on) == (scores.confidence, "synthetic")
    for name in "curves.png", "batches.jpg":
        assert np.asarray(Image.open(run / name)).std() > 10
    assert not {"checkpoint.safetensors", "unfinished.json"} & {path.name for path in run.iterdir()}


def mixed_file(small_set, folder):
    """val, with the images that show no grain of the last class passed off as real."""
    document = json.loads((small_set.root / "annotations" / "instances_val.json").read_text())
    last = document["categories"][-1]
    showing = {each["image_id"] for each in document["annotations"] if each["category_id"] == last["id"]}
    for image in document["images"]:
        image["synthetic"] = image["id"] in showing
        shutil.copy(small_set.root / "images" / "val" / image["file_name"], folder)
    (folder / "mixed.json").write_text(json.dumps(document))
    return folder / "mixed.json", last["name"]


def test_real_images_lead_and_can_set_the_thresholds(run, small_set, tmp_path):
    file, unseen = mixed_file(small_set, tmp_path)
    copy = shutil.copytree(run, tmp_path / "run")
    arguments = ["val", copy, "--data", file, "--um-per-px", small_set.um_per_px]
    printed = json.loads(pollensynth(*arguments, "--json").stdout)
    assert printed["map"] == printed["real"]["map"] != printed["synthetic"]["map"]
    assert unseen in printed["no_real_images"]
    assert open_run(copy).card.thresholds == open_run(run).card.thresholds

    text = pollensynth(*arguments, "--calibrate", "--plots", tmp_path / "plots").stdout
    assert text.index("real images") < text.index("synthetic images") < text.index(f"{unseen} *")
    stored = open_run(copy).card.thresholds
    assert (stored.named, stored.measured_on) == (printed["real"]["confidence"], "real")
    names = ("pr.png", "f1.png", "confusion.png", "confused.csv")
    expected = {f"{kind}-{name}" for kind in ("real", "synthetic") for name in names}
    assert {path.name for path in (tmp_path / "plots").iterdir()} == expected


def test_a_model_that_finds_nothing_scores_zero(small_set, tmp_path):
    run = train(small_set.root, tiny(steps=1), tmp_path / "run")
    printed = json.loads(pollensynth("val", run.folder, "--json").stdout)
    assert (printed["map50"], printed["f1"], run.card.thresholds.measured_on) == (0, 0, "nothing")


def test_an_exported_model_scores_as_its_run_does(run_scores, exported):
    assert validate(exported).leading.map == pytest.approx(run_scores.leading.map, abs=0.015)


def test_fine_tuning_keeps_what_the_parent_knew(run, run_scores, small_set, tmp_path):
    root = shutil.copytree(small_set.root, tmp_path / "set")
    for file in (root / "annotations").iterdir():
        document = json.loads(file.read_text())
        for category in document["categories"]:
            category["id"] = 100 - category["id"]
        for annotation in document["annotations"]:
            annotation["category_id"] = 100 - annotation["category_id"]
        document["categories"] = [{"id": 1, "name": "Novel"}, *document["categories"][::-1]]
        file.write_text(json.dumps(document))
    config = TrainConfig(size=96, grain_px=24, batch=6, steps=3, learning_rate=1e-5, check_images=2)
    child = train(root, config, tmp_path / "run", parent=run)
    assert child.card.class_names == ["Novel", *open_run(run).card.class_names[::-1]]
    assert validate(child.folder).leading.map50 == pytest.approx(run_scores.leading.map50, abs=0.05)


def test_a_model_of_numbered_folders_is_scored_on_the_plain_names(run, run_scores, small_set, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    card = json.loads((copy / "run.json").read_bytes())
    names = [f"{number}.{name}" for number, name in enumerate(card["class_names"], 1)]
    card["locator"] |= {"class_names": names, "roles": dict.fromkeys(names, "pollen")}
    (copy / "run.json").write_text(json.dumps(card))
    assert validate(copy, small_set).leading.map == run_scores.leading.map
