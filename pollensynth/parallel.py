"""The one way that work is spread over processes."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed

from pollensynth.console import track

Job = TypeVar("Job")
Result = TypeVar("Result")

# joblib replaces a worker whose caches have grown large. No result is lost, so users need not hear of it.
warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)


def parallel_map(
    function: Callable[[Job], Result], jobs: Sequence[Job], workers: int | None, description: str
) -> Iterator[Result]:
    """Results in the order of `jobs`. `workers=None` uses every core."""
    processes = (workers or cpu_count()) if len(jobs) > 1 else 1
    results = Parallel(processes, return_as="generator")(delayed(function)(job) for job in jobs)
    return track(results, description, len(jobs))
