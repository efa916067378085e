"""How far a training has come, by steps or by the clock, and the learning rate that follows."""

from dataclasses import dataclass

WARM_UP = 0.04  # as a share of the schedule
FINAL_RATE = 0.02
COOL_DOWN = 0.1  # after an early stop, as a share of the training so far


@dataclass
class Schedule:
    """Set by `seconds` if that is given, and else by `steps`."""

    steps: int
    seconds: float | None = None
    step: int = 0
    elapsed: float = 0
    stopped_at: float | None = None  # the progress at which an early stop was called

    @property
    def progress(self) -> float:
        """From 0 to 1. After an early stop the rest of the schedule is run through quickly."""
        plain = self.elapsed / self.seconds if self.seconds else self.step / self.steps
        if stop := self.stopped_at:
            return max(plain, stop + (1 - stop) * (plain - stop) / (COOL_DOWN * stop))
        return plain

    @property
    def rate(self) -> float:
        """The share of the peak learning rate: a short rise, then a straight fall."""
        progress = min(self.progress, 1)
        return max(min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP)), FINAL_RATE)

    def stop_early(self) -> None:
        self.stopped_at = self.stopped_at or self.progress
