"""A run's detections as a file of COCO results."""

import json
import os
from pathlib import Path

from pollensynth.boxes import to_xywh
from pollensynth.dataset.folder import Dataset
from pollensynth.errors import UserError
from pollensynth.evaluation.validate import Validation, validate
from pollensynth.formats.finder import ImageFinder, image_root
from pollensynth.formats.parsing import nonblank
from pollensynth.listing import list_files
from pollensynth.sources.detect import annotation_format
from pollensynth.storage import write_atomically


def write_predictions(validation: Validation, path: Path) -> None:
    """With the ids of the scored COCO file, and only its classes. For other formats, names are the ids."""
    scored = validation.file.absolute()
    root, names = image_root(scored), validation.class_names
    if path.is_file() and (path.samefile(scored) or (_is_in(path, scored) and annotation_format(path))):
        raise UserError(f"{path} holds the true labels. Give --predictions another file.")
    category_ids: dict[int | None, object] = dict(enumerate(names))
    image_ids: dict[Path | None, object] = {
        image: Path(os.path.relpath(image, root)).as_posix() for image in validation.predictions
    }
    files = [scored] if scored.is_file() else list_files(scored, {".json"})
    if len(in_coco := [file for file in files if annotation_format(file) == "coco"]) == 1:
        coco, finder = json.loads(in_coco[0].read_bytes()), ImageFinder(root)
        index_of = {name: index for index, name in enumerate(names)} | validation.class_index
        category_ids = {index_of.get(nonblank(each["name"])): each["id"] for each in coco["categories"][::-1]}
        image_ids = {
            finder.locate(nonblank(each["file_name"]), in_coco[0]): each["id"] for each in coco["images"]
        }
    results = [
        {"image_id": image_ids[image], "category_id": category_ids[index], "bbox": box, "score": score}
        for image, found in validation.predictions.items()
        for box, index, score in zip(
            to_xywh(found.boxes).round(3).tolist(), found.classes.tolist(), found.scores.tolist(), strict=True
        )
        if index in category_ids
    ]
    write_atomically(path, json.dumps(results).encode())


def _is_in(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def predict_val(run: Path, dataset: Dataset, path: Path, device: str | None = None) -> None:
    if not any(any(row["val"].values()) for row in dataset.manifest["classes"].values()):
        raise UserError(f"{dataset.root}: val is empty, so there is nothing to predict on. Leave out --run.")
    write_predictions(validate(run, dataset.root, device=device), path)
