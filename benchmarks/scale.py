"""Time and memory of the commands on a set of any size, made from drawn crops of 120 classes.

    python benchmarks/scale.py [--crops 100000] [--scenes 50000] [--work FOLDER]

The cache starts empty. The defaults need about 20 GB of disk.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from pollensynth.images import encode_jpeg
from pollensynth.parallel import parallel_map
from pollensynth.sources.drawn import MORPHOLOGIES, draw_grain
from pollensynth.storage import write_atomically

CLASSES = 120


def draw_class(job: tuple[Path, int, int]) -> None:
    folder, number, count = job
    rng = np.random.default_rng(number)
    kind = replace(list(MORPHOLOGIES.values())[number % len(MORPHOLOGIES)], absorbs=rng.uniform(0.3, 1, 3))
    for index in range(count):
        write_atomically(folder / f"taxon{number}" / f"{index}.jpg", encode_jpeg(draw_grain(kind, rng)))


def measure(work: Path, *arguments: str) -> None:
    """The peak is that of the largest process, sampled five times a second."""
    before, started, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter(), 0
    command = [sys.executable, "-m", "pollensynth", *arguments]
    with (work / "log.txt").open("ab") as log:
        process = psutil.Popen(command, cwd=work, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, *(each.memory_info().rss for each in [process, *process.children(True)]))
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.wait(0.2)
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    busy = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    failed = f" exit status {process.returncode}" * bool(process.returncode)
    print(
        f"| `{' '.join(arguments)}` | {seconds:,.1f} | {busy:,.0f} | {peak / 1e9:.2f} |{failed}", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crops", type=int, default=100_000)
    parser.add_argument("--scenes", type=int, default=50_000)
    parser.add_argument("--work", type=Path, help="Kept afterwards. By default, a temporary folder.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = (options.work or Path(temporary)).resolve()
        os.environ["POLLENSYNTH_CACHE"] = str(work / "cache")
        jobs = [(work / "crops", i, len(range(i, options.crops, CLASSES))) for i in range(CLASSES)]
        list(parallel_map(draw_class, jobs, None, "Drawing"))
        sources = "[{format: folders, path: crops}, {use: drawn-backgrounds}]"
        (work / "big.yaml").write_text(f"sources: {sources}\nsynthesis: {{images: {options.scenes}}}")
        print("| Command | Seconds | CPU seconds | Peak GB |\n|---|---|---|---|")
        measure(work, "--help")
        measure(work, "build", "big.yaml")
        measure(work, "preview", "big.yaml")
        measure(work, "check", "data/big")
        measure(work, "export", "data/big", "--format", "yolo", "--out", "yolo")
        shutil.rmtree(work / "yolo")
        measure(work, "train", "data/big", "--steps", "1", "--set", "check_images=2")


if __name__ == "__main__":
    main()
