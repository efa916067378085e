"""A run's detections as a file of COCO results."""

import json
from pathlib import Path

from pollensynth.boxes import to_xywh
from pollensynth.dataset.folder import Dataset
from pollensynth.errors import UserError
from pollensynth.evaluation.validate import Validation, validate
from pollensynth.formats.finder import ImageFinder, image_root
from pollensynth.formats.parsing import nonblank
from pollensynth.storage import write_atomically


def write_predictions(validation: Validation, path: Path) -> None:
    """With the ids of the scored file. Classes that it does not list are left out."""
    file = validation.file
    if path.resolve() == file.resolve():
        raise UserError(f"{path} holds the true labels. Give --predictions another file.")
    coco, finder = json.loads(file.read_bytes()), ImageFinder(image_root(file))
    index_of = {name: index for index, name in enumerate(validation.class_names)} | validation.class_index
    category_ids = {index_of.get(nonblank(entry["name"])): entry["id"] for entry in coco["categories"][::-1]}
    image_ids = {finder.locate(nonblank(entry["file_name"]), file): entry["id"] for entry in coco["images"]}
    results = [
        {"image_id": image_ids[image], "category_id": category_ids[index], "bbox": box, "score": score}
        for image, found in validation.guesses.items()
        for box, index, score in zip(
            to_xywh(found.boxes).round(3).tolist(), found.classes.tolist(), found.scores.tolist(), strict=True
        )
        if index in category_ids
    ]
    write_atomically(path, json.dumps(results).encode())


def predict_val(run: Path, dataset: Dataset, path: Path, device: str | None = None) -> None:
    if not any(any(row["val"].values()) for row in dataset.manifest["classes"].values()):
        raise UserError(f"{dataset.root}: val is empty, so there is nothing to predict on. Leave out --run.")
    write_predictions(validate(run, dataset.root, device=device), path)
