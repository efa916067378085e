import json
from types import SimpleNamespace

import numpy as np
import pytest

from pollensynth.evaluation.metrics import Predictions
from pollensynth.evaluation.predictions import write_predictions
from pollensynth.sources.boxed import read_boxed
from tests.formats.files import BOXES, PHOTOS, coco, write


def written_ids(data, out):
    found = Predictions(np.array([[1.0, 2, 3, 4]]), np.array([0]), np.array([0.9]))
    predictions = {image.path: found for image in read_boxed(data).images}
    validation = SimpleNamespace(file=data, class_names=["birch"], class_index={}, predictions=predictions)
    write_predictions(validation, out)
    return [(each["image_id"], each["category_id"]) for each in json.loads(out.read_bytes())]


@pytest.mark.parametrize("data", [".", "annotations", "annotations/boxes.json"])
def test_results_have_the_coco_files_ids_however_it_is_given(tmp_path, data):
    root = write(tmp_path / "set", PHOTOS | {"annotations/boxes.json": coco(ids=(7, 9))})
    assert written_ids(root / data, tmp_path / "out.json") == [(0, 7), (1, 7)]


def test_several_coco_files_give_names_as_their_ids_may_clash(tmp_path):
    files = {"a.json": coco({"a.jpg": BOXES["a.jpg"]}), "more/b.json": coco({"b.jpg": BOXES["b.jpg"]})}
    root = write(tmp_path / "set", PHOTOS | files)
    assert written_ids(root, tmp_path / "out.json") == [("images/a.jpg", "birch"), ("images/b.jpg", "birch")]
