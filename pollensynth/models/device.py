"""Choosing the device, the precision that is fastest on it, and compiling for it."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Literal

import torch
from torch import Tensor, nn

from pollensynth.console import say
from pollensynth.errors import UserError, first_line
from pollensynth.parallel import read_ahead, reader_threads

Precision = Literal["auto", "float32", "bfloat16", "float16"]
CPU = torch.device("cpu")
OLDEST_IN_CUDA_13 = 7, 5  # a compute capability
_thread = threading.local()


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else the best one that works."""
    if name is None:
        return _best_device(torch.accelerator.current_accelerator(check_available=True) or CPU)
    try:
        device = torch.empty(1, device=name).device
    except (AssertionError, ImportError, RuntimeError):
        raise UserError(
            f"The device '{name}' is not available. Leave --device out to use the best one."
        ) from None
    if fault := _fault_of(device):
        raise UserError(fault)
    return device


@cache
def _best_device(present: torch.device) -> torch.device:
    if fault := _fault_of(present):
        say(f"{fault} Until then, this runs on the CPU.")
        return CPU
    return present


def _fault_of(device: torch.device) -> str | None:
    """PyTorch lists a GPU that its build has no kernels for, and fails only when one is needed."""
    if device.type == "cpu":
        return None
    with warnings.catch_warnings(action="ignore"):  # its own warning takes a dozen lines
        try:
            _try_kernels(device)
        except RuntimeError as error:
            return f"The GPU cannot be used ({first_line(error)}). {_remedy(device, error)}"
    return None


def _try_kernels(device: torch.device) -> None:
    ones = torch.ones(1, 1, 3, 3, device=device)
    torch.conv2d(ones, ones).item()


def _remedy(device: torch.device, error: RuntimeError) -> str:
    if "out of memory" in str(error):
        return "Stop the other programs that use it."
    if device.type != "cuda" or torch.version.hip:
        return "Upgrade PyTorch and the system."
    if torch.cuda.is_initialized() and torch.cuda.get_device_capability(device) < OLDEST_IN_CUDA_13:
        return "Install PyTorch's wheel for CUDA 12.6 (cu126), which supports it."
    return "Install PyTorch's wheel for the newest CUDA, and a driver to match."


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def choose_dtype(device: torch.device, precision: Precision = "auto") -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if has_fast_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else None, enabled=mixed)


def padded_batch(batch: Tensor, most: int, always_full: bool = False) -> Tensor:
    """cuDNN chooses its kernels anew for every size of batch, so a GPU gets only powers of two and `most`."""
    size = most if always_full else min(most, 1 << (len(batch) - 1).bit_length())
    if size <= len(batch) or not (always_full or batch.is_cuda):
        return batch
    return torch.cat([batch, batch[:1].expand(size - len(batch), *batch.shape[1:])])


def side_by_side[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Share the cores out among threads that each run the network on an image of their own.

    Threads that share one layer would all wait for whichever a reader has displaced. Within such a thread,
    further jobs go in turn.
    """

    def marked(job: Job) -> Result:
        _thread.is_one_of_several = True
        return work(job)

    if len(jobs) < 2 or getattr(_thread, "is_one_of_several", False):
        yield from map(work, jobs)
        return
    cores = torch.get_num_threads()
    torch.set_num_threads(max(1, cores // min(reader_threads(), len(jobs))))
    try:
        yield from read_ahead(marked, jobs)
    finally:
        torch.set_num_threads(cores)


class Compiler:
    """Runs a network compiled if that is `wanted` and works, and else as it is."""

    def __init__(self, network: nn.Module, wanted: bool, mode: str | None = None) -> None:
        self.network, self.active, self.mode = network, wanted, mode
        self.compiled: Callable[..., object] | None = None

    def run[T](self, work: Callable[[Callable[..., object]], T]) -> T:
        """`work` may be called twice. It includes any backward pass, which is compiled only when it runs."""
        if self.active:
            try:
                if self.compiled is None:
                    self.compiled = torch.compile(self.network, mode=self.mode, dynamic=False)
                return work(self.compiled)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # a missing compiler, header or Triton each fails in its own way
                say(f"The network cannot be compiled ({first_line(error)}), so it runs uncompiled.")
                self.active = False
        return work(self.network)
