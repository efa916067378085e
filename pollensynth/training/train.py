"""Training a detector on a built set."""

import itertools
import math
import statistics
from pathlib import Path

import torch
from torch import nn

from pollensynth.console import progress_bar, say
from pollensynth.dataset.folder import newest_dataset, open_dataset
from pollensynth.errors import UserError
from pollensynth.models.device import autocast, choose_device, has_fast_bfloat16
from pollensynth.models.hieraedgenet import HieraEdgeNet
from pollensynth.models.run import Run, save_run
from pollensynth.training.config import TrainConfig, load_config
from pollensynth.training.examples import Examples
from pollensynth.training.log import LossLog
from pollensynth.training.loss import detection_loss
from pollensynth.training.optimize import Optimiser, WeightAverage, freeze_norms
from pollensynth.training.schedule import Schedule
from pollensynth.training.windows import Windows, load_batches

RUNS = Path("runs")


def default_config(device: str | None = None) -> str:
    """The shipped config that suits the device."""
    return "hieraedgenet" if choose_device(device).type == "cuda" else "cpu"


def train(
    data: str | Path | None = None,
    config: TrainConfig | str | Path | None = None,
    out: str | Path | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    device: str | None = None,
) -> Run:
    """Train on `data`, by default the newest set under data/, into a new folder.

    `steps` or `minutes` fit the whole schedule to that budget, in place of the config's length.
    """
    if steps is not None and minutes is not None:
        raise UserError("Give either --steps or --minutes, not both.")
    if any(budget is not None and not 0 < budget < math.inf for budget in (steps, minutes)):
        raise UserError("--steps and --minutes must be more than 0.")
    chosen = choose_device(device)
    config = config if isinstance(config, TrainConfig) else load_config(config or default_config(device))
    dataset = open_dataset(Path(data)) if data else newest_dataset()
    examples = Examples(dataset, config.grain_px)
    grain_px = statistics.median(examples.class_sizes)
    folder = _new_folder(Path(out) if out else None, dataset.root.resolve().name)
    epoch = math.ceil(sum(math.prod(item.size) for item in examples.items) / config.size**2 / config.batch)
    schedule = Schedule(steps or config.steps or epoch * (config.epochs or 0), minutes and minutes * 60)
    say(
        f"Training HieraEdgeNet on {dataset.root} ({len(examples.class_names)} classes, "
        f"{len(examples.items):,} images) into {folder}\n"
        f"{chosen}, {'bfloat16' if has_fast_bfloat16(chosen) else 'float32'}; batches of {config.batch} "
        f"windows of {config.size} px; grains of about {grain_px:.0f} px; "
        + (f"{minutes:g} minutes" if minutes else f"{schedule.steps:,} steps")
    )
    torch.manual_seed(seed)
    network = HieraEdgeNet(len(examples.class_names))
    averaged = _fit(network, Windows(examples, config, seed), schedule, chosen, folder)
    network.load_state_dict(averaged.state_dict())
    record = {
        "config": config.model_dump(),
        "seed": seed,
        "steps": schedule.step,
        "seconds": round(schedule.elapsed),
    }
    run = Run(
        folder, examples.card(config.size).model_copy(update={"training": record}), network.cpu().eval()
    )
    save_run(run)
    say(f"Trained for {schedule.step:,} steps in {schedule.elapsed / 60:.1f} minutes.")
    return run


def _new_folder(out: Path | None, name: str) -> Path:
    """A run never overwrites another."""
    if out:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise UserError(f"{out} is in use already. Give --out a new folder, or leave it out.")
        out.mkdir(parents=True, exist_ok=True)
        return out
    RUNS.mkdir(exist_ok=True)
    number = 1
    while True:
        try:
            (RUNS / f"{name}-{number}").mkdir()
            return RUNS / f"{name}-{number}"
        except FileExistsError:
            number += 1


def _fit(
    network: nn.Module, windows: Windows, schedule: Schedule, device: torch.device, folder: Path
) -> nn.Module:
    """Train until the schedule ends, and return the averaged network."""
    config = windows.config
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser, average = Optimiser(network, config), WeightAverage(network)
    frozen_from = 1 - config.frozen_norms
    requests = ((step, schedule.progress < config.augment.mosaic_until) for step in itertools.count())
    with (folder / "losses.csv").open("w", newline="", buffering=1) as file, progress_bar() as bar:
        log = LossLog(file, schedule)
        task = bar.add_task("Training", total=1)
        for batch in load_batches(windows, requests, device):
            if schedule.progress >= frozen_from:
                freeze_norms(network)
                frozen_from = math.inf
            with autocast(device):
                prediction = network(batch.pixels)
            losses = detection_loss(prediction, batch, config)
            torch.stack(losses).sum().backward()
            optimiser.step(config.learning_rate * schedule.rate)
            average.update()
            schedule.step += 1
            log.add(losses)
            bar.update(task, completed=schedule.progress)
            if schedule.progress >= 1:
                break
        log.flush()
    return average.network
