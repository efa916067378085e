"""HieraEdgeNet and Ultralytics' YOLO11n, from scratch on one set for a given time, scored by pycocotools.

    python benchmarks/versus_yolo.py OUT [--recipe 72class] [--minutes 20] [--our-minutes 10]

Run it on a quiet machine, in an environment that also has Ultralytics. Both are told the scale of the photos.
"""

import argparse
import contextlib
import io
import json
from pathlib import Path

import numpy as np
import torch
from held_out import HERE
from peers import new_yolo
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transfer import TEST_PHOTOS

from pollensynth.boxes import to_xywh
from pollensynth.build import build
from pollensynth.dataset.export import export
from pollensynth.dataset.folder import annotation_file, is_dataset, open_dataset
from pollensynth.evaluation.predictions import write_predictions
from pollensynth.evaluation.validate import validate
from pollensynth.taxonomy import genus_of
from pollensynth.training.config import load_config
from pollensynth.training.train import default_config, train

# In YOLO's favour: at its default of 640 px and one update for 64 images, a CPU makes only a few dozen.
YOLO_SETTINGS = {"imgsz": 320, "batch": 8, "nbs": 8, "optimizer": "AdamW", "lr0": 0.002, "warmup_epochs": 0.5}
YOLO_SETTINGS |= {"warmup_bias_lr": 0.0, "flipud": 0.5, "scale": 0.2, "close_mosaic": 2, "cache": "ram"}


def train_yolo(root: Path, out: Path, minutes: float, device: str, single_cls: bool = False) -> Path:
    weights = out / "yolo" / "weights" / "last.pt"
    if not (out / "yolo-done").exists():
        if not (out / "yolo-set").exists():
            export(root, "yolo", out / "yolo-set")
        model = new_yolo()
        model.add_callback("on_train_epoch_start", lambda _: print(torch.get_num_threads(), "threads"))
        settings = {"project": out, "name": "yolo", "exist_ok": True, "val": False, "plots": False}
        model.train(
            data=out / "yolo-set" / "data.yaml",
            time=minutes / 60,
            pretrained=False,
            single_cls=single_cls,
            amp=device != "cpu",
            device=device,
            **settings,
            **YOLO_SETTINGS,
        )
        (out / "yolo-done").touch()
    return weights


def yolo_predictions(weights: Path, file: Path, folder: Path, factor: float, device: str) -> list[dict]:
    model, truth, results = new_yolo(str(weights)), json.loads(file.read_text()), []
    ids = {genus_of(each["name"]): each["id"] for each in truth["categories"]}
    ids |= {each["name"]: each["id"] for each in truth["categories"]}
    for image in truth["images"]:
        side = 32 * round(max(image["width"], image["height"]) * factor / 32)
        [found] = model.predict(
            folder / image["file_name"], imgsz=side, conf=0.001, device=device, verbose=False
        )
        boxes = found.boxes.cpu().numpy()
        results += [
            {"image_id": image["id"], "category_id": ids[name], "bbox": box, "score": score}
            for box, index, score in zip(
                to_xywh(boxes.xyxy).tolist(), boxes.cls, boxes.conf.tolist(), strict=True
            )
            if (name := model.names[int(index)]) in ids
        ]
    return results


def coco_scores(file: Path, results: list[dict], synthetic: bool) -> str:
    if not results:
        return "0 | 0"
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(file)
        scorer = COCOeval(truth, truth.loadRes(results), "bbox")
        scorer.params.imgIds = [
            key for key, image in truth.imgs.items() if image.get("synthetic", False) == synthetic
        ]
        scorer.params.areaRng, scorer.params.maxDets = scorer.params.areaRng[:1], [300]
        scorer.evaluate()
        scorer.accumulate()
    precision = np.ma.masked_less(scorer.eval["precision"], 0)
    return f"{precision[0].mean():.3f} | {precision.mean():.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--recipe", default="72class")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--our-minutes", type=float, default=10)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    out, device = options.out.resolve(), options.device
    dataset = (
        open_dataset(out / "set")
        if is_dataset(out / "set")
        else build(HERE / f"{options.recipe}.yaml", out / "set")
    )
    config = load_config(default_config(device), ["classifier=null", "any_pollen=false"])
    run = train(dataset.root, config, out / "ours", minutes=options.our_minutes, device=device, resume=True)
    weights = train_yolo(dataset.root, out, options.minutes, device)

    set_factor = YOLO_SETTINGS["imgsz"] / dataset.manifest["recipe"]["synthesis"]["size"]
    photo_factor = dataset.manifest["scale"]["factors"]["cretan"]
    val = (
        annotation_file(dataset.root, "val"),
        dataset.root / "images" / "val",
        1,
        {"val, real": False, "val, scenes": True},
    )
    test = TEST_PHOTOS / "annotations.json", TEST_PHOTOS, photo_factor, {"CPD-1-test": False}
    print("| Scored on | Model | Minutes | mAP@.5 | mAP@.5:.95 |\n|---|---|---|---|---|")
    for file, folder, factor, parts in [test, val][: 1 + any(dataset.manifest["images"]["val"].values())]:
        grain_px = run.card.grain_px / run.card.data.factor / factor
        write_predictions(
            validate(run.folder, file, grain_px=grain_px, device=device), out / "predictions.json"
        )
        models = {
            f"HieraEdgeNet | {options.our_minutes:g}": json.loads((out / "predictions.json").read_text()),
            f"YOLO11n | {options.minutes:g}": yolo_predictions(
                weights, file, folder, factor * set_factor, device
            ),
        }
        for title, synthetic in parts.items():
            for name, results in models.items():
                print(f"| {title} | {name} | {coco_scores(file, results, synthetic)} |", flush=True)


if __name__ == "__main__":
    main()
