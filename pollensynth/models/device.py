"""Choosing the device, and the precision that is fastest on it."""

import torch

from pollensynth.errors import UserError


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


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))
