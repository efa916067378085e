"""How long `count` and `val` take, against another checkout with a model of its own.

python benchmarks/counting_speed.py OUT RUN [--against CHECKOUT ITS_RUN] [--only JOB...]

The photos are CPD-1's and CPD-1-test's, as three samples of 100 in all. The slide is a mosaic of their
middles, and none of it is skipped. No scale is given. Run it on a quiet machine.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tifffile
from labs import DATA, HERE

import pollensynth as ps
from pollensynth.images import read_rgb, resize

SAMPLES, MOSAIC, MIDDLE_PX, VAL_COPIES = (34, 33, 33), (5, 6), 1280, 2


def write_inputs(out: Path) -> None:
    photos = sorted(path for lab in DATA.glob("CPD-1*") for path in lab.rglob("*.JPG", case_sensitive=False))
    rng = np.random.default_rng(0)
    for number, count in enumerate(SAMPLES):
        (folder := out / "photos" / f"sample-{number}").mkdir(parents=True)
        for index in rng.permutation(len(photos))[:count]:
            shutil.copyfile(photos[index], folder / f"{index}.jpg")
    shutil.copyfile(photos[0], out / "one.jpg")
    middles = [read_rgb(path)[512:, 896:][:MIDDLE_PX, :MIDDLE_PX] for path in photos[: np.prod(MOSAIC)]]
    mosaic = np.vstack([np.hstack(middles[row :: MOSAIC[0]]) for row in range(MOSAIC[0])])
    with tifffile.TiffWriter(out / "slide.tif") as tiff:
        for level in range(3):
            pixels = resize(mosaic, (mosaic.shape[1] >> level, mosaic.shape[0] >> level))
            tiff.write(pixels, tile=(256, 256), compression="jpeg", subfiletype=min(level, 1), metadata=None)
    coco = json.loads((DATA / "CPD-1-test" / "annotations.json").read_bytes())
    images, boxes = [], []
    (out / "val").mkdir()
    for image in coco["images"] * VAL_COPIES:
        images.append(image | {"id": len(images), "file_name": f"{len(images)}.jpg"})
        shutil.copyfile(DATA / "CPD-1-test" / image["file_name"], out / "val" / images[-1]["file_name"])
        own = [each for each in coco["annotations"] if each["image_id"] == image["id"]]
        boxes += [each | {"id": len(boxes) + n, "image_id": images[-1]["id"]} for n, each in enumerate(own)]
    (out / "val" / "annotations.json").write_text(json.dumps(coco | {"images": images, "annotations": boxes}))


def jobs_in(out: Path) -> dict[str, list[object]]:
    return {
        "photos": ["count", *sorted((out / "photos").iterdir())],
        "val": ["val", "--data", out / "val" / "annotations.json"],
        "slide": ["count", out / "slide.tif", "--no-skip-blank"],
        "one": ["count", out / "one.jpg"],
    }


def seconds_of(checkout: Path, run: object, job: list[object], out: Path) -> tuple[float, float]:
    """On the clock, and of the CPU."""

    def now() -> np.ndarray:
        return np.array([time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])])

    shutil.rmtree(out / "result", ignore_errors=True)
    command = [sys.executable, "-P", "-m", "pollensynth", job[0], run, *job[1:]]
    command += ["--out", out / "result"] * (job[0] == "count")
    started = now()
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    subprocess.run(list(map(str, command)), env=environment, check=True, stdout=subprocess.DEVNULL)
    return tuple(now() - started)


def warm_predictions(run: str) -> None:
    model = ps.load(run)
    for lab in "CPD-1-test", "Maize-test", "Rice":
        photos = list(map(read_rgb, sorted((DATA / lab).glob("*.jpg", case_sensitive=False))[:9]))
        times = []
        for pixels in photos:
            started = time.perf_counter()
            model.predict(pixels)
            times.append(time.perf_counter() - started)
        print(f"predict, {run}, {lab}: {statistics.median(times[1:]):.2f} s, as the median")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("run")
    parser.add_argument("--against", nargs=2, type=Path, metavar=("CHECKOUT", "ITS_RUN"))
    parser.add_argument("--only", nargs="+", default=["photos", "val", "slide", "one", "predict"])
    options = parser.parse_args()
    if not (out := options.out.resolve()).exists():
        write_inputs(out)
    print("| Job | Seconds | Of the CPU | The other's seconds | Ratio |\n|---|---|---|---|---|")
    for name, job in jobs_in(out).items():
        if name in options.only:
            ours, cpu = seconds_of(HERE.parent, options.run, job, out)
            theirs = seconds_of(*options.against, job, out)[0] if options.against else np.nan
            print(f"| {name} | {ours:.1f} | {cpu:.1f} | {theirs:.1f} | {theirs / ours:.2f} |", flush=True)
    if "predict" in options.only:
        warm_predictions(options.run)


if __name__ == "__main__":
    main()
