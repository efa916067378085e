"""The one way that work is spread over processes, and the one way over threads."""

import copy
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from joblib import cpu_count, wrap_non_picklable_objects
from joblib.externals.loky.backend import get_context

from pollensynth import cluster
from pollensynth.console import track
from pollensynth.errors import UserError
from pollensynth.storage import ON_WINDOWS

MOST_READERS = 8
MOST_WINDOWS_PROCESSES = 61
MOST_JOBS_PER_TASK = 64
IDLE_SECONDS = 300  # for which workers wait for the next stage, and hold their memory
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "OPENCV_FOR_THREADS_NUM"),
)
# Else glibc hands each freed image back to the system, and the next is faulted in page by page.
_KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**27), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def parallel_map[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], workers: int | None, description: str
) -> Iterator[Result]:
    """Results in the order of `jobs`. `workers=None` uses every core, or the cluster if there is one."""
    if (connected := cluster.current.get()) and workers != 1:
        return track(connected.map(function, jobs), description, len(jobs))
    processes = workers or cpu_count()
    alone = processes == 1 or len(jobs) < 2 or multiprocessing.current_process().daemon
    return track(
        map(function, jobs) if alone else _on_pool(function, jobs, processes), description, len(jobs)
    )


class _Pool:
    """Python's own executor, with processes that loky starts, so that a script needs no `__main__` guard.

    loky's executor will not do: it takes 300 MB of growth for a leak, and would replace a worker just as
    its sprites are ready.
    """

    def __init__(self, processes: int) -> None:
        threads = str(max(cpu_count() // processes, 1))
        context = copy.copy(get_context("loky"))
        settings = dict.fromkeys(_THREAD_VARIABLES, threads) | _KEEP_MEMORY
        context.Process = partial(
            context.Process, env={name: os.environ.get(name, value) for name, value in settings.items()}
        )
        lifeline, self._lifeline = context.Pipe(duplex=False)
        most = min(processes, MOST_WINDOWS_PROCESSES) if ON_WINDOWS else processes
        self.executor = ProcessPoolExecutor(most, context, _start_worker, (lifeline,))
        self.timer: threading.Timer | None = None

    def close(self) -> None:
        """Jobs that are running are abandoned."""
        self._lifeline.close()
        self.executor.shutdown()


_idle_pools: dict[int, _Pool] = {}  # by their number of processes
_in_task = threading.Event()  # in a worker


def _on_pool[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], processes: int
) -> Iterator[Result]:
    pool = _idle_pools.pop(processes, None) or _Pool(processes)
    if pool.timer:
        pool.timer.cancel()
    size = min(len(jobs) // (cluster.TASKS_PER_THREAD * processes) + 1, MOST_JOBS_PER_TASK)
    batches = (
        partial(_run_task, function, jobs[start : start + size]) for start in range(0, len(jobs), size)
    )
    try:
        tasks = deque(pool.executor.submit(wrap_non_picklable_objects(batch)) for batch in batches)
        while tasks:
            yield from tasks.popleft().result()
    except BaseException as error:
        pool.close()
        if isinstance(error, BrokenExecutor):
            raise UserError(
                "A worker process was killed, most likely for lack of memory. Try again with fewer --workers."
            ) from error
        raise
    if _idle_pools.setdefault(processes, pool) is not pool:
        pool.close()
        return
    pool.timer = threading.Timer(IDLE_SECONDS, _close_idle_pool, (processes,))
    pool.timer.daemon = True
    pool.timer.start()


def _close_idle_pool(processes: int) -> None:
    if pool := _idle_pools.pop(processes, None):
        pool.close()


def _start_worker(lifeline: Any) -> None:
    """A worker ends when the parent lets go of the pipe, which it does even if it is killed."""

    def end_with_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        _in_task.wait(2)  # the parent would wait for ever for the rest of a half-sent result
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=end_with_parent, daemon=True).start()


def _run_task[Job, Result](function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    _in_task.set()
    try:
        return [function(job) for job in jobs]
    finally:
        _in_task.clear()


def reader_threads() -> int:
    return min(cpu_count(), MOST_READERS)


def read_ahead[Job, Result](read: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Results in order, from threads that stay only a few jobs ahead, so that memory is bounded."""
    threads = reader_threads()
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for job in jobs:
            pending.append(pool.submit(read, job))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)
