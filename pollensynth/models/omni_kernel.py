"""The Omni-Kernel, and the cross-stage module (CSPOKM) around it."""

import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn
from torch.nn import functional as F

from pollensynth.models.blocks import Conv

KERNEL = 31


class OmniKernel(nn.Module):
    """Equal to the published formula, by two identities.

    Frequency channel attention scales a spectrum by one real number per channel, so it needs no FFT.
    The four depthwise kernels add up to one, which is applied through a real FFT.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()

        def pointwise() -> nn.Conv2d:
            return nn.Conv2d(channels, channels, 1)

        def depthwise(height: int, width: int) -> nn.Conv2d:
            return nn.Conv2d(channels, channels, (height, width), padding="same", groups=channels)

        self.enter, self.leave = pointwise(), pointwise()
        self.frequency_attention, self.spatial_attention = pointwise(), pointwise()
        self.gate_map, self.gate_signal = pointwise(), pointwise()
        self.alpha = nn.Parameter(torch.zeros(channels))
        self.beta = nn.Parameter(torch.ones(channels))
        self.square, self.point = depthwise(KERNEL, KERNEL), depthwise(1, 1)
        self.row, self.column = depthwise(1, KERNEL), depthwise(KERNEL, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = F.gelu(self.enter(x))
        f = (self.frequency_attention(y.mean((2, 3), keepdim=True)) * y).abs()
        s = self.spatial_attention(f.mean((2, 3), keepdim=True)) * f
        gate_map, gate_signal = self.gate_map(s), self.gate_signal(s)
        # Half precision overflows in an FFT, and rejects sizes that are not powers of two.
        with torch.autocast(x.device.type, enabled=False):
            gated = torch.fft.ifft2(gate_map.float() * torch.fft.fft2(gate_signal.float())).abs()
            spectral = self._large_kernel(y.float()) + self.alpha[:, None, None] * gated
        return self.leave(F.relu(x + spectral.to(x.dtype) + self.beta[:, None, None].to(x.dtype) * s))

    def _large_kernel(self, y: Tensor) -> Tensor:
        reach = KERNEL // 2
        kernel, bias = y.new_zeros(()), y.new_zeros(())
        for branch in (self.square, self.row, self.column, self.point):
            pad_y, pad_x = ((KERNEL - side) // 2 for side in branch.kernel_size)
            kernel = kernel + F.pad(branch.weight[:, 0], (pad_x, pad_x, pad_y, pad_y))
            bias = bias + branch.get_parameter("bias")
        height, width = y.shape[2:]
        # One reach of padding is enough: what wraps around lands in the part that is cut off.
        size = [next_fast_len(max(side + reach, KERNEL), real=True) for side in (height, width)]
        spectrum = torch.fft.rfft2(y, size) * torch.fft.rfft2(kernel.flip(1, 2), size)
        full = torch.fft.irfft2(spectrum, size)
        return full[..., reach : reach + height, reach : reach + width] + bias[:, None, None]


class CrossStageOmniKernel(nn.Module):
    """CSPOKM: a quarter of the channels goes through the Omni-Kernel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.shares = [channels // 4, channels - channels // 4]
        self.enter = Conv(channels, channels)
        self.omni_kernel = OmniKernel(self.shares[0])
        self.merge = Conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        quarter, rest = self.enter(x).split(self.shares, 1)
        mixed = self.omni_kernel(quarter).contiguous(memory_format=torch.channels_last)
        return self.merge(torch.cat([mixed, rest], 1))
