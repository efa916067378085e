"""Several models side by side: the HieraEdgeNet paper's Table 2."""

import re
import statistics
import timeit
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import get_args

import numpy as np

from pollensynth.errors import UserError
from pollensynth.evaluation.validate import validate
from pollensynth.inference.engines import TorchEngine
from pollensynth.inference.progressive import Stages
from pollensynth.inference.run import open_run
from pollensynth.models.architectures import make_network
from pollensynth.models.design import Architecture, Design
from pollensynth.models.device import choose_device
from pollensynth.models.info import model_info
from pollensynth.spreadsheets import write_table
from pollensynth.storage import AnyPath

DETECTORS = get_args(Architecture)
TIMED_BATCHES = 7
HEADINGS = "Model", "Parameters", "GFLOPs", "Size (MB)", "FPS", "mAP@.5", "mAP@.75", "mAP@.5:.95", "Scored on"
FORMATS = "", ",", ".1f", ".1f", ".1f", ".3f", ".3f", ".3f", ""


@dataclass(frozen=True)
class Comparison:
    model: str
    parameters: int  # with batch norm folded
    gflops: float
    size_mb: float  # of the weights, in float32
    fps: float  # of the network alone, in batches
    map50: float | None = None
    map75: float | None = None
    map: float | None = None
    scored_on: str | None = None


def compare(
    runs: Sequence[AnyPath],
    data: AnyPath | None = None,
    um_per_px: float | None = None,
    grain_px: float | None = None,
    size: int = 640,
    classes: int = 120,
    device: str | None = None,
) -> list[Comparison]:
    """Of each run's locator alone. FLOPs and speed are for images of `size`.

    An architecture's name stands for it untrained.
    """
    if size % 32:
        raise UserError("--size must be a multiple of 32.")
    untrained = [str(run) in DETECTORS and not Path(run).exists() for run in runs]
    networks = [
        make_network(classes, Design.model_validate({"architecture": str(run)}))
        if bare
        else open_run(run).network()
        for run, bare in zip(runs, untrained, strict=True)
    ]
    compared = []
    for run, network, bare in zip(runs, networks, untrained, strict=True):
        info = model_info(network, size)
        megabytes = sum(each.nbytes for each in network.state_dict().values()) / 1e6
        speed = _images_a_second(TorchEngine(network, size, choose_device(device)), size)
        facts = str(run), info.parameters_folded, info.gflops, round(megabytes, 2), round(speed, 2)
        if bare:
            compared.append(Comparison(*facts))
            continue
        result = validate(run, data, um_per_px, grain_px, device=device, stages=Stages(classify=False))
        scores, kind = result.leading, result.scored_on
        scored_on = f"{scores.images} {kind} images, in tiles of {open_run(run).locator.input_size} px"
        compared.append(Comparison(*facts, scores.map50, scores.map75, scores.map, scored_on))
    return compared


def _images_a_second(engine: TorchEngine, side: int) -> float:
    tiles = np.full((engine.batch, side, side, 3), 200, np.uint8)
    # Reading the result waits for a GPU, and the first batches choose its kernels.
    seconds = timeit.repeat(lambda: engine(tiles).boxes.cpu(), number=1, repeat=2 + TIMED_BATCHES)[2:]
    return engine.batch / statistics.median(seconds)


def as_markdown(compared: Sequence[Comparison]) -> str:
    def cell(value: object, form: str) -> str:
        return "" if value is None else re.sub(r"([\\|<*_`\[])", r"\\\1", format(value, form))

    rows = [HEADINGS, ["---"] * len(HEADINGS), *(map(cell, astuple(each), FORMATS) for each in compared)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def write_csv(path: Path, compared: Sequence[Comparison]) -> None:
    write_table(path, [field.name for field in fields(Comparison)], map(astuple, compared))
