"""Datasets and recipes of every version must open whole in later releases. The sets' grains are drawn."""

import json
import shutil
from collections import Counter
from pathlib import Path

import cv2
import pytest
import yaml
from pycocotools.coco import COCO

from pollensynth.dataset.audit import check
from pollensynth.dataset.crops import read_crops
from pollensynth.dataset.export import Counts, export
from pollensynth.dataset.folder import open_dataset
from pollensynth.evaluation.validate import validate
from pollensynth.recipe import Recipe, load_recipe
from pollensynth.training.config import TrainConfig
from pollensynth.training.train import train
from tests.saved.holding import assert_holds
from tests.training.configs import tiny

HERE = Path(__file__).parent


@pytest.fixture
def saved(request, tmp_path):
    """Of version 1, unless the test asks for another."""
    return open_dataset(shutil.copytree(HERE / f"dataset-{getattr(request, 'param', 1)}", tmp_path / "saved"))


@pytest.mark.parametrize(
    ("saved", "in_train", "in_val"),
    [(1, Counts(12, 36, 0), Counts(4, 12, 0)), (2, Counts(9, 20, 0), Counts(3, 6, 0))],
    indirect=["saved"],
)
def test_it_is_read_checked_and_exported(saved, in_train, in_val, tmp_path):
    coco = COCO(saved.root / "annotations" / "instances_train.json")
    assert Counter(
        (image.path.name, image.synthetic, region.label, region.group)
        for image in saved.read("train").images
        for region in image.regions
    ) == Counter(
        (image["file_name"], image["synthetic"], coco.cats[entry["category_id"]]["name"], entry["group"])
        for image in coco.imgs.values()
        for entry in coco.imgToAnns[image["id"]]
    )
    assert not check(saved, tmp_path / "check.html", workers=1).faults
    assert export(saved, "yolo", tmp_path / "yolo") == {"train": in_train, "val": in_val}


def test_it_trains_and_scores(saved, tmp_path):
    run = train(saved, TrainConfig(size=64, batch=2, steps=1), tmp_path / "run")
    assert len(run.card.data.checksums) == 13
    scores = validate(run).real.per_class
    assert {name: each.instances for name, each in scores.items()} == {"drawn-spiny": 8, "drawn-winged": 4}


def test_a_debris_class_that_became_a_genus_is_debris(saved):
    assert set(saved.roles.values()) == {"pollen"}
    manifest = json.loads((saved.root / "manifest.json").read_bytes())
    manifest["recipe"]["sources"][0] |= {"label": "Fungus", "rename": {"fungus": "fungal spore"}}
    manifest["classes"]["Fungal"] = manifest["classes"]["drawn-spiny"]
    (saved.root / "manifest.json").write_text(json.dumps(manifest))
    roles = open_dataset(saved.root).roles
    assert (roles["Fungal"], roles["drawn-spiny"]) == ("debris", "pollen")


def test_its_own_record_of_the_recipe_opens(saved):
    assert Recipe.model_validate(saved.manifest["recipe"]).synthesis.images == 8


@pytest.mark.parametrize("saved", [2], indirect=True)
def test_version_2_keeps_its_roles_its_recipe_and_its_real_crops(saved, tmp_path):
    roles = {"Betula": "pollen", "Pinus": "pollen", "Lycopodium": "marker", "fungal spore": "debris"}
    assert saved.roles == train(saved, tiny(steps=1), tmp_path / "run").card.roles == roles
    recorded = saved.manifest["recipe"]
    assert_holds(Recipe.model_validate(recorded).model_dump(mode="json"), recorded)
    crops = read_crops(saved.root)
    assert {crop.label for crop, _ in crops} == set(roles)
    for crop, jpeg in crops:
        height, width, _ = cv2.imdecode(jpeg, cv2.IMREAD_COLOR).shape
        x0, y0, x1, y1 = crop.box_xyxy
        assert 0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height


def test_a_recipe_with_the_keys_of_version_2_keeps_its_values():
    written = yaml.safe_load((HERE / "recipe-2.yaml").read_bytes())
    for source in written["sources"]:
        source["path"] = str(HERE.resolve() / source["path"])
    assert load_recipe(HERE / "recipe-2.yaml").model_dump(mode="json", exclude_defaults=True) == written


def test_a_recipe_with_every_key_keeps_its_values():
    written, recipe = (
        yaml.safe_load((HERE / "recipe-1.yaml").read_bytes()),
        load_recipe(HERE / "recipe-1.yaml"),
    )
    assert recipe.sources[3].url.get_secret_value() == written["sources"][3].pop("url")
    written["sources"][1]["path"] = str(HERE.resolve() / "crops")
    assert recipe.model_dump(mode="json", exclude_defaults=True, exclude={"sources": {3: {"url"}}}) == written
