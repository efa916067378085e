"""Scanning frames on other machines, which leave finished blocks in the shared cache."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pollensynth.counting.frames import Frame
from pollensynth.counting.samples import Sample
from pollensynth.counting.scales import Scales
from pollensynth.counting.scan import Scanner
from pollensynth.errors import UnreadableImage, UserError
from pollensynth.inference.progressive import Stages, open_pipeline
from pollensynth.parallel import parallel_map


@dataclass(frozen=True)
class Remote:
    """What a worker needs to make the same Scanner."""

    run: Path
    stages: Stages
    device: str | None
    compiled: bool
    threshold: float
    progress: Path
    skip_blank: bool

    def scan_all(self, samples: list[Sample], scales: Scales) -> None:
        """A frame's faults are passed over here, as the count itself then meets and reports them."""
        jobs = []
        for frame in (frame for sample in samples for frame in sample.frames):
            with suppress(UserError):
                jobs.append((frame.absolute(), scales.of(frame).factor))
        list(parallel_map(self._scan, jobs, None, "Scanning"))

    def _scan(self, job: tuple[Frame, float]) -> None:
        with suppress(UnreadableImage):
            _scanner(self).scan(*job)


@lru_cache(maxsize=1)
def _scanner(remote: Remote) -> Scanner:
    finder = open_pipeline(remote.run, remote.stages, remote.device, remote.compiled)
    finder.card.thresholds.grain = remote.threshold
    return Scanner(finder, remote.progress, remote.skip_blank)
