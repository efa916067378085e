"""No score counts the grains that a model, or the run that it started from, was trained on."""

import json
import shutil
from collections import Counter

import pytest

from pollensynth.build import build
from pollensynth.errors import UserError
from pollensynth.evaluation.validate import validate
from pollensynth.recipe import load_recipe
from pollensynth.sources.drawn import drawn_folder
from pollensynth.training.config import TrainConfig
from pollensynth.training.train import train

SMALL = "synthesis={images: 60, size: 256, grain_px: 40, grains: [6, 12], imbalance: 1, variety: 0}"
BRIEF = TrainConfig(size=96, grain_px=24, batch=2, steps=1, learning_rate=1e-5, check_images=2)


def annotations(dataset, split):
    coco = json.loads((dataset.root / "annotations" / f"instances_{split}.json").read_bytes())
    names = {each["id"]: each["name"] for each in coco["categories"]}
    return [
        (each["origin"].rpartition("grains/")[2], names[each["category_id"]]) for each in coco["annotations"]
    ]


def test_a_fine_tuned_run_is_scored_only_on_what_its_parent_never_saw(run, small_set, tmp_path, capsys):
    renamed = shutil.copytree(drawn_folder() / "grains", tmp_path / "grains")
    source = f"sources.0={{name: copied, format: folders, path: '{renamed}', um_per_px: 0.5}}"
    other = build(load_recipe("demo", [SMALL, "seed=1", source]), tmp_path / "other", workers=1)
    parents = {origin for origin, _ in annotations(small_set, "train")}
    val = [(origin.removeprefix("copied/"), name) for origin, name in annotations(other, "val")]
    fair = Counter(name for origin, name in val if origin not in parents)
    assert 0 < fair.total() < len(val) / 2

    child = train(other.root, BRIEF, tmp_path / "child", parent=run)
    scored = {name: each.instances for name, each in validate(child.folder).leading.per_class.items()}
    # A file that was set aside for the parent's train counts as seen, even if no scene drew it.
    assert Counter(scored) <= fair
    assert sum(scored.values()) > 0.7 * fair.total()
    assert f"of {len(val)} instances, as the model was trained" in capsys.readouterr().err

    alone = train(other.root, BRIEF, tmp_path / "alone")
    assert sum(each.instances for each in validate(alone.folder).leading.per_class.values()) == len(val)
    with pytest.raises(UserError, match="trained on all"):
        card = json.loads((alone.folder / "run.json").read_bytes())
        card["locator"]["data"]["files"] += " " + " ".join(
            f for files in other.manifest["groups"]["val"].values() for f in files
        )
        (alone.folder / "run.json").write_text(json.dumps(card))
        validate(alone.folder)


def test_photos_that_were_trained_on_are_named_as_such(run, tmp_path, capsys):
    photos = shutil.copytree(drawn_folder() / "backgrounds", tmp_path / "photos")
    coco = {
        "images": [{"id": n, "file_name": path.name} for n, path in enumerate(sorted(photos.iterdir()))],
        "categories": [{"id": 1, "name": "drawn-spiny"}],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [10, 10, 60, 60]}],
    }
    (photos / "boxes.json").write_text(json.dumps(coco))
    validate(run, photos / "boxes.json", grain_px=120)
    assert "trained on 8 of these 10 photos" in capsys.readouterr().err
