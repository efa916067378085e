"""Choosing the device, and the precision that is fastest on it."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from pollensynth.errors import UserError

Precision = Literal["auto", "float32", "bfloat16", "float16"]
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else the best one present."""
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(1, device=name).device
    except (AssertionError, RuntimeError):
        raise UserError(
            f"The device '{name}' is not available. Leave --device out to use the best one."
        ) from None


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def choose_dtype(device: torch.device, precision: Precision = "auto") -> torch.dtype:
    if precision != "auto":
        return getattr(torch, precision)
    if has_fast_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else None, enabled=mixed)


@contextmanager
def divided_cores(callers: int) -> Iterator[None]:
    """Share the cores out among threads that each run the network."""
    cores = torch.get_num_threads()
    torch.set_num_threads(max(1, cores // callers))
    try:
        yield
    finally:
        torch.set_num_threads(cores)


def tune_for_repeats(device: torch.device) -> None:
    """Prepare this process to run one shape of batch many times."""
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        # By default every large feature map goes back to the system, and is faulted in again page by page.
        for option in _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD:
            ctypes.CDLL(None).mallopt(option, 2**29)
