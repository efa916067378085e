"""Check that Ultralytics finds in a YOLO export what pycocotools finds in the built set.

Ultralytics is AGPL and no dependency, so it goes in a folder of its own:

    pip install --no-deps --target PEERS ultralytics
    PYTHONPATH=PEERS python benchmarks/ultralytics_loads_export.py data/demo
"""

import os
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from pycocotools.coco import COCO

from pollensynth.dataset.export import export
from pollensynth.dataset.folder import annotation_file

Labels = dict[str, Counter[str]]  # by image


def coco_labels(root: Path, split: str) -> Labels:
    coco = COCO(annotation_file(root, split))
    return {
        image["file_name"]: Counter(
            coco.cats[entry["category_id"]]["name"] for entry in coco.imgToAnns[key] if not entry["iscrowd"]
        )
        for key, image in coco.imgs.items()
    }


def ultralytics_labels(data_yaml: Path, split: str) -> Labels:
    from ultralytics.data import YOLODataset
    from ultralytics.data.utils import check_det_dataset
    from ultralytics.utils import USER_CONFIG_DIR

    for font in "Arial.ttf", "Arial.Unicode.ttf":
        (USER_CONFIG_DIR / font).touch()  # or it downloads them
    data = check_det_dataset(str(data_yaml), autodownload=False)
    return {
        Path(image["im_file"]).name: Counter(data["names"][int(index)] for index in image["cls"].ravel())
        for image in YOLODataset(img_path=data[split], data=data, augment=False).labels
    }


def main(root: Path) -> bool:
    agree = True
    with TemporaryDirectory() as folder:
        os.environ.update(YOLO_OFFLINE="true", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=folder)
        for split in export(root, "yolo", Path(folder, "yolo")):
            ours, theirs = coco_labels(root, split), ultralytics_labels(Path(folder, "yolo/data.yaml"), split)
            for reader, labels in ("pycocotools", ours), ("Ultralytics", theirs):
                totals = [counts.total() for counts in labels.values()]
                print(
                    f"{split}, {reader}: {len(totals)} images, {totals.count(0)} empty, {sum(totals)} boxes"
                )
            agree &= ours == theirs
    print("Every image has the same labels." if agree else "The labels differ.")
    return agree


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1])))
