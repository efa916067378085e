"""Fourier transforms of channels-last maps, as products with cosine and sine matrices.

At a feature map's size this is faster than an FFT, needs no transposes, runs in bfloat16 and exports to
ONNX. A real map is (batch, height, width, channels). A spectrum is (batch, rows, 2, columns, channels),
with the real and imaginary parts on the axis of two.
"""

from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

Size = tuple[int, int]  # height and width


class Transform(NamedTuple):
    across: Tensor
    down: Tensor
    up: Tensor
    back: Tensor

    def forward(self, real: Tensor) -> Tensor:
        batch, height, _, channels = real.shape
        rows = _apply(self.across, real.flatten(0, 1)).reshape(batch, 2 * height, -1)
        return _apply(self.down, rows).reshape(batch, len(self.down) // 2, 2, -1, channels)

    def inverse(self, spectrum: Tensor) -> Tensor:
        """A real map. A complex result has its real and imaginary parts side by side in each row."""
        batch, _, _, columns, channels = spectrum.shape
        rows = _apply(self.up, spectrum.flatten(1, 2).flatten(2)).reshape(-1, 2 * columns, channels)
        return _apply(self.back, rows).reshape(batch, len(self.up) // 2, -1, channels)


def _apply(matrix: Tensor, maps: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(maps.shape[0], -1, -1), maps)


def transform(size: Size, period: Size, real: bool, device: torch.device, dtype: torch.dtype) -> Transform:
    """For maps of `size`, padded with zeros to `period`.

    With `real`, only half of the spectrum is kept, which is enough where the result is real too.
    """
    return Transform(*(_matrix(index, size, period, real, device, dtype) for index in range(4)))


@torch.compiler.assume_constant_result
def _matrix(index: int, *key: Hashable) -> Tensor:
    """The compiler takes only single tensors as constants, and looks through a cache unless it is wrapped."""
    return _matrices(*key)[index]


@lru_cache(maxsize=32)
def _matrices(size: Size, period: Size, real: bool, device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    columns = period[1] // 2 + 1 if real else period[1]
    down, across = (
        np.exp(-2j * np.pi * np.outer(np.arange(bins), np.arange(side)) / length)
        for bins, side, length in zip((period[0], columns), size, period, strict=True)
    )
    up, back = down.conj().T / period[0], across.conj().T / period[1]
    if real:
        back[:, 1 : (period[1] + 1) // 2] *= 2  # these columns stand for their mirror images too
    times_i = np.array([[0, -1], [1, 0]])
    matrices = (
        np.vstack([across.real, across.imag]),
        np.kron(down.real, np.eye(2)) + np.kron(down.imag, times_i),
        np.kron(up.real, np.eye(2)) + np.kron(up.imag, times_i),
        (np.kron(np.eye(2), back.real) + np.kron(times_i, back.imag))[: size[1] if real else None],
    )
    with torch.inference_mode(False):  # a later training may share them
        return [torch.tensor(each, dtype=dtype, device=device) for each in matrices]
