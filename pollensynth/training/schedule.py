"""How far a training has come, by steps or by the clock, and the learning rate that follows."""

import time
from dataclasses import dataclass, field

WARM_UP = 0.04  # as a share of the schedule
FINAL_RATE = 0.02


@dataclass
class Schedule:
    """Set by `seconds` if that is given, and else by `steps`."""

    steps: int
    seconds: float | None = None
    step: int = 0
    started: float = field(default_factory=time.monotonic)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def progress(self) -> float:
        return self.elapsed / self.seconds if self.seconds else self.step / self.steps

    @property
    def rate(self) -> float:
        """The share of the peak learning rate: a short rise, then a straight fall."""
        progress = min(self.progress, 1)
        return max(min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP)), FINAL_RATE)
