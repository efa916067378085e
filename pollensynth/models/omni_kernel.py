"""The Omni-Kernel, and the cross-stage module (CSPOKM) around it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pollensynth.models.blocks import Conv, by_windows
from pollensynth.models.fourier import Size, transform

KERNEL = 31
REACH = KERNEL // 2


class OmniKernel(nn.Module):
    """Equal to the published formula, by two identities.

    Frequency channel attention scales a spectrum by one real number per channel, so it needs no transform.
    The four depthwise kernels add up to one, which is applied in the frequency domain.
    """

    window: int | None = None  # see by_windows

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
        self.register_buffer("folded_response", None, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return by_windows(self._mix, x, self.window)

    def _mix(self, x: Tensor) -> Tensor:
        y = F.gelu(self.enter(x))
        f = (self.frequency_attention(y.mean((2, 3), keepdim=True)) * y).abs()
        s = self.spatial_attention(f.mean((2, 3), keepdim=True)) * f
        gate, signal = self.gate_map(s), self.gate_signal(s)
        # A spectrum overflows float16. bfloat16 has the range of float32.
        dtype = torch.float32 if y.dtype == torch.float16 else y.dtype
        bias = torch.stack([branch.get_parameter("bias") for branch in self._branches()]).sum(dim=0)
        alpha, beta, bias = (each.to(dtype)[:, None, None] for each in (self.alpha, self.beta, bias))
        with torch.autocast(x.device.type, enabled=False):
            spread, gated = self._large_kernel(y.to(dtype)), _frequency_gate(gate.to(dtype), signal.to(dtype))
        return self.leave(F.relu((spread + x + bias).addcmul(alpha, gated).addcmul(beta, s.to(dtype))))

    def fold_kernels(self, side: int) -> None:
        """Transform the kernels once. The module then serves only inference, on maps this wide or more."""
        with torch.no_grad():
            self.window, self.folded_response = side, self._response((side, side)).flatten(1)

    def _branches(self) -> tuple[nn.Conv2d, ...]:
        return self.square, self.row, self.column, self.point

    def _large_kernel(self, y: Tensor) -> Tensor:
        size = int(y.shape[2]), int(y.shape[3])
        fourier = transform(size, _period(size), True, y.device, y.dtype)
        spectrum = fourier.forward(y.permute(0, 2, 3, 1))
        response = self._response(size) if self.folded_response is None else self.folded_response
        straight, crossed = response.to(spectrum.dtype).reshape(2, *spectrum.shape[1:])
        return fourier.inverse((spectrum * straight).addcmul(spectrum.flip(2), crossed)).permute(0, 3, 1, 2)

    def _response(self, size: Size) -> Tensor:
        """The summed kernel's spectrum, as the factors of a spectrum and of that with its parts swapped."""
        kernel = self.alpha.new_zeros(())
        for branch in self._branches():
            pad_y, pad_x = ((KERNEL - side) // 2 for side in branch.kernel_size)
            kernel = kernel + F.pad(branch.weight[:, 0], (pad_x, pad_x, pad_y, pad_y))
        height, width = period = _period(size)
        kernel = F.pad(kernel.permute(1, 2, 0), (0, 0, 0, width - KERNEL, 0, height - KERNEL))
        centred = kernel.roll((-REACH, -REACH), (0, 1))
        fourier = transform(period, period, True, kernel.device, kernel.dtype)
        real, imaginary = fourier.forward(centred[None])[0].unbind(1)
        # A network's convolution is a correlation, so the spectrum is conjugated.
        return torch.stack([torch.stack([real, real], 1), torch.stack([imaginary, -imaginary], 1)])


def _frequency_gate(gate: Tensor, signal: Tensor) -> Tensor:
    size = int(signal.shape[2]), int(signal.shape[3])
    fourier = transform(size, size, False, signal.device, signal.dtype)
    spectrum = fourier.forward(signal.permute(0, 2, 3, 1)) * gate.permute(0, 2, 3, 1)[:, :, None]
    real, imaginary = fourier.inverse(spectrum).chunk(2, dim=2)
    # The constant keeps the root's gradient finite.
    return (real * real + 1e-12).addcmul(imaginary, imaginary).sqrt().permute(0, 3, 1, 2)


def _period(size: Size) -> Size:
    """One reach of zeros is enough to keep the two edges of a map apart."""
    return max(size[0] + REACH, KERNEL), max(size[1] + REACH, KERNEL)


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
        mixed = self.omni_kernel(quarter.contiguous(memory_format=torch.channels_last))
        return self.merge(torch.cat([mixed, rest], 1))
