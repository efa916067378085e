"""One model of the 72 real classes: what a leaky split adds to its score, and whether it leans on size.

python benchmarks/classes.py OUT [--steps 3000]
"""

import argparse
import json
from pathlib import Path

import numpy as np

from pollensynth.boxes import as_boxes, box_iou
from pollensynth.build import build
from pollensynth.dataset.folder import annotation_file
from pollensynth.evaluation.validate import Validation, validate
from pollensynth.formats.coco import read_coco
from pollensynth.models.run import load_run
from pollensynth.training.config import load_config
from pollensynth.training.train import train

HERE = Path(__file__).parent


def hold_out_scenes(root: Path) -> Path:
    """Move a fifth of train's scenes to a file of their own, as a split after synthesis would."""
    file, leaky = annotation_file(root, "train"), annotation_file(root, "leaky")
    document = json.loads(file.read_text())
    held = {image["id"] for image in document["images"] if image["synthetic"] and image["id"] % 5 == 0}
    for path, wanted, folder in (file, False, ""), (leaky, True, "../train/"):
        images = [each for each in document["images"] if (each["id"] in held) == wanted]
        images = [each | {"file_name": folder + each["file_name"]} for each in images]
        annotations = [each for each in document["annotations"] if (each["image_id"] in held) == wanted]
        path.write_text(json.dumps(document | {"images": images, "annotations": annotations}))
    (root / "images" / "leaky").mkdir()
    return leaky


def class_accuracy(result: Validation, file: Path) -> tuple[float, float]:
    """The share of the grains that are found, and of those the share whose surest guess is right."""
    right, total = [], 0
    for image in read_coco(file).images:
        guesses = result.guesses[image.path]
        overlaps = box_iou(as_boxes([region.box_xyxy for region in image.regions]), guesses.boxes)
        for region, scores in zip(image.regions, (overlaps >= 0.5) * guesses.scores, strict=True):
            total += 1
            if scores.any():
                right.append(result.class_names[guesses.classes[scores.argmax()]] == region.label)
    return len(right) / total, float(np.mean(right))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--set", nargs="*", default=[], help="Overrides of train/cpu.yaml.")
    options = parser.parse_args()
    root = build(HERE / "72class.yaml", options.out / "set").root
    leaky, val = hold_out_scenes(root), annotation_file(root, "val")
    run = train(root, load_config("cpu", options.set), options.out / "run", steps=options.steps).folder
    for name, file in ("split after synthesis", leaky), ("split before synthesis", val):
        scores = validate(run, file).synthetic
        print(f"{name}: mAP@.5 {scores.map50:.3f}, mAP@.5:.95 {scores.map:.3f} on {scores.images} scenes")
    card = load_run(run).card
    for zoom in 1, 0.6, 1.6:
        # A wrong grain size makes the network see the images at `zoom` times its scale.
        result = validate(run, val, grain_px=np.median(card.class_sizes_px) / card.data.factor / zoom)
        print(
            "at {}×: {:.1%} of grains found, {:.1%} of those named rightly".format(
                zoom, *class_accuracy(result, val)
            )
        )


if __name__ == "__main__":
    main()
