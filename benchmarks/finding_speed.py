"""How quickly and how well grains are found on CPD-1-test: by a model, and by YOLO11n through OpenVINO.

python benchmarks/finding_speed.py OUT SET RUN [--minutes 20]

YOLO11n learns one class on the run's set, and is tried at several image sizes. Times start from decoded
pixels, and both are told the scale. It needs Ultralytics and OpenVINO, and a quiet machine.
"""

import argparse
import json
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from peers import new_yolo
from transfer import TEST_PHOTOS
from versus_yolo import coco_scores, train_yolo

import pollensynth as ps
from pollensynth.boxes import resize_boxes, to_xywh
from pollensynth.cli.tuning import tune_process
from pollensynth.images import read_rgb, resize, scaled_size, size_of

WIDTHS = 512, 768, 1024, 1280
Finder = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # from pixels to boxes and scores


def ours(model: ps.Model, factor: float) -> Finder:
    def find(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = scaled_size(size_of(pixels), factor)
        [found] = model.locate([resize(pixels, size)], skip_blank=True)
        return resize_boxes(found.boxes, size, size_of(pixels)), found.objectness

    return find


def yolo(weights: Path, width: int) -> Finder:
    shape = width * 3 // 4, width
    copy = shutil.copyfile(weights, weights.with_stem(str(width)))
    model = new_yolo(new_yolo(str(copy)).export(format="openvino", imgsz=shape, verbose=False))

    def find(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        [found] = model.predict(pixels, imgsz=shape, conf=0.01, verbose=False)
        return found.boxes.xyxy.numpy(), found.boxes.conf.numpy()

    return find


def row(find: Finder, truth: Path, channels: slice) -> str:
    results, times = [], []
    for image in json.loads(truth.read_bytes())["images"]:
        pixels = read_rgb(TEST_PHOTOS / image["file_name"])[..., channels].copy()
        started = time.perf_counter()
        boxes, scores = find(pixels)
        times.append(time.perf_counter() - started)
        results += [
            {"image_id": image["id"], "category_id": 1, "bbox": box, "score": score}
            for box, score in zip(to_xywh(boxes).tolist(), scores.tolist(), strict=True)
        ]
    return f"{1000 * statistics.mean(times[1:]):.0f} | {coco_scores(truth, results, False)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("set", type=Path)
    parser.add_argument("run")
    parser.add_argument("--minutes", type=float, default=20)
    options = parser.parse_args()
    tune_process()
    out, model = options.out.resolve(), ps.load(options.run)
    weights = train_yolo(options.set, out, options.minutes, "cpu", single_cls=True)
    coco = json.loads((TEST_PHOTOS / "annotations.json").read_bytes())
    coco["categories"] = [{"id": 1, "name": "pollen"}]
    coco["annotations"] = [each | {"category_id": 1} for each in coco["annotations"]]
    (truth := out / "one-class.json").write_text(json.dumps(coco))
    factor = json.loads((options.set / "manifest.json").read_bytes())["scale"]["factors"]["cretan"]
    rows = {"HieraEdgeNet": row(ours(model, factor * model.card.data.factor), truth, slice(None))}
    for width in WIDTHS:
        rows[f"YOLO11n at {width} px"] = row(yolo(weights, width), truth, slice(None, None, -1))
    print("| Model | Milliseconds a photo | AP@.5 | AP@.5:.95 |\n|---|---|---|---|")
    print(*(f"| {name} | {figures} |" for name, figures in rows.items()), sep="\n")


if __name__ == "__main__":
    main()
