"""The record of a training's losses, and what the user is told along the way."""

import csv
import math
from typing import TextIO

import torch

from pollensynth.console import say
from pollensynth.errors import UserError
from pollensynth.training.loss import Losses
from pollensynth.training.schedule import Schedule

STEPS_PER_ROW = 25
TIMED_STEPS = range(3, 10)  # the first few are slow, while kernels are chosen


class LossLog:
    def __init__(self, file: TextIO, schedule: Schedule) -> None:
        self.writer, self.schedule = csv.writer(file), schedule
        self.writer.writerow(["step", "seconds", *Losses._fields])
        self.pending: list[torch.Tensor] = []
        self.timing_started = 0.0

    def add(self, losses: Losses) -> None:
        schedule = self.schedule
        self.pending.append(torch.stack(losses).detach())
        if schedule.step == TIMED_STEPS.start:
            self.timing_started = schedule.elapsed
        if schedule.step == TIMED_STEPS.stop and not schedule.seconds:
            per_step = (schedule.elapsed - self.timing_started) / len(TIMED_STEPS)
            say(f"This will take about {math.ceil(per_step * schedule.steps / 60):,} min.")
        if len(self.pending) == STEPS_PER_ROW:
            self.flush()

    def flush(self) -> None:
        if not self.pending:
            return
        means = torch.stack(self.pending).mean(dim=0).tolist()
        self.pending = []
        self.writer.writerow(
            [self.schedule.step, f"{self.schedule.elapsed:.1f}", *(f"{mean:.4f}" for mean in means)]
        )
        if not all(map(math.isfinite, means)):
            raise UserError(
                f"The loss is not finite by step {self.schedule.step}. Lower the config's learning_rate."
            )
